# Each user may send 5 requests at once, and then one every 12 seconds.
domain: shop
rules:
  - name: per-user
    match: {path: {prefix: /api/}}
    key: header.x-user
    limit: 5
    per: 1m
