# One back end gets 50 requests a minute from the whole fleet, whichever route leads there.
# On Istio, a cluster is named like outbound|80||reports.shop.svc.cluster.local.
domain: shop
rules:
  - name: reports
    match: {cluster: {contains: reports}}
    algorithm: slidingWindow
    limit: 50
    per: 1m
    localShare: observed
