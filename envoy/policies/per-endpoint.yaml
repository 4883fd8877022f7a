# A separate allowance for each endpoint, whatever the ID in its path.
domain: api
rules:
  - name: per-endpoint
    match:
      path:
        - template: /orders/{id}
        - template: /orders/{id}/invoice
    key: [{firstOf: [jwt.sub, ip]}, endpoint]
    limit: 20
    per: 1m
