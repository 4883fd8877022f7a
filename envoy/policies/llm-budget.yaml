# 12.50 a day for each team. The prices are examples, for a million tokens.
domain: llm
rules:
  - name: budget
    key: jwt.team
    onMissingKey: deny
    showKey: true
    algorithm: fixedWindow
    timeZone: UTC
    limit: 12.50
    per: 1d
    keep: 90d
    llm:
      prices:
        - {model: {contains: haiku}, input: 1, cacheRead: 0.1, cacheWrite: 1.25, cacheWrite1h: 2, output: 5}
        - {input: 5, cacheRead: 0.5, cacheWrite: 6.25, cacheWrite1h: 10, output: 25}
