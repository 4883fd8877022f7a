# Weir puts the domain and the rule in each metric's name, so that they need no stats tags in Envoy's
# bootstrap. The recording rules copy them into labels, and the alerts read those.
groups:
  - name: weir
    rules:
      - record: weir:requests:total
        expr: |
          label_replace(label_replace(label_replace(
            {__name__=~"weir_.+_rule_.+_(allowed|refused|would_refuse|decided_locally)"},
            "domain", "$1", "__name__", "weir_(.+?)_rule_.+"),
            "rule", "$1", "__name__", "weir_.+?_rule_(.+)_(allowed|refused|would_refuse|decided_locally)"),
            "result", "$1", "__name__", ".+_(allowed|refused|would_refuse|decided_locally)")
      - record: weir:redis_errors:total
        expr: |
          label_replace(label_replace(
            {__name__=~"weir_.+_redis_errors_.+", __name__!~".+_(allowed|refused|would_refuse|decided_locally)"},
            "domain", "$1", "__name__", "weir_(.+)_redis_errors_.+"),
            "cause", "$1", "__name__", ".+_redis_errors_(.+)")
      - record: weir:redis_latency_us:bucket
        expr: |
          label_replace({__name__=~"weir_.+_redis_latency_us_bucket"},
            "domain", "$1", "__name__", "weir_(.+)_redis_latency_us_bucket")

      - alert: WeirDecidingLocally
        expr: sum by (domain) (rate(weir:requests:total{result="decided_locally"}[3m])) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Proxies in {{ $labels.domain }} are limiting without Redis, so limits are not shared.
      - alert: WeirRedisErrors
        expr: sum by (domain, cause) (rate(weir:redis_errors:total[3m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Calls to Redis in {{ $labels.domain }} keep failing ({{ $labels.cause }}).
      - alert: WeirRedisSlow
        expr: histogram_quantile(0.99, sum by (domain, le) (rate(weir:redis_latency_us:bucket[5m]))) > 30000
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: One call in a hundred to Redis in {{ $labels.domain }} takes over 30 ms.
