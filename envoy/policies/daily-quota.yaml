# A thousand requests a day for each user, renewed at midnight in New York.
domain: api
rules:
  - name: daily
    key: jwt.sub
    onMissingKey: deny
    algorithm: fixedWindow
    limit: 1000
    per: 1d
    timeZone: America/New_York
