# A fragile back end gets one request every 100 ms. Up to 20 more wait their turn.
domain: reports
rules:
  - name: smooth
    algorithm: leakyBucket
    limit: 10
    per: 1s
    queue: 20
