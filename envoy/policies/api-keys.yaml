# Per API key, with plans. The plan must come from something that checked the key: here ext_authz.
domain: api
rules:
  - name: per-key
    key: header.x-api-key
    onMissingKey: deny
    limit: 10
    per: 1m
    overrides:
      - match: {metadata.envoy.filters.http.ext_authz/plan: internal}
        unlimited: true
      - match: {metadata.envoy.filters.http.ext_authz/plan: pro}
        limit: 100
