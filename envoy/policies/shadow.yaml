# Try a tighter limit beside the present one. Watch weir_api_rule_tighter_would_refuse, and when it
# is what you expect, remove `shadow` and the old rule.
domain: api
rules:
  - name: present
    key: header.x-api-key
    limit: 50
    per: 1m
  - name: tighter
    shadow: true
    key: header.x-api-key
    limit: 20
    per: 1m
