# One checkout per item at a time. Without Redis there is no lock, so the answer is 503.
domain: shop
rules:
  - name: checkout
    match: {method: POST, path: /checkout}
    key: query.item
    onMissingKey: deny
    algorithm: concurrency
    limit: 1
    lease: 10s
    onRedisError: deny
