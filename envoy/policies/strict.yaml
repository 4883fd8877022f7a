# Never more than 30 in any minute, for a partner's API that counts the same way.
domain: partner
rules:
  - name: strict
    algorithm: slidingWindow
    limit: 30
    per: 1m
