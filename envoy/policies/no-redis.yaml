# Each proxy protects its own workload, and needs no Redis.
domain: orders
store: local
rules:
  - name: per-proxy
    limit: 100
    per: 1m
