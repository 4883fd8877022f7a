# A separate allowance for each endpoint, whatever the ID in its path.
# On Istio, a RequestAuthentication hides `bearer` unless it has `forwardOriginalToken: true`.
domain: api
rules:
  - name: per-endpoint
    match:
      path:
        - template: /orders/{id}
        - template: /orders/{id}/invoice
    key: [{firstOf: [bearer, ip]}, endpoint]
    limit: 20
    per: 1m
