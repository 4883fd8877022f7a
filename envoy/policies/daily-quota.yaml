# A thousand requests a day, renewed at midnight in New York.
domain: api
rules:
  - name: daily
    key: header.x-api-key
    algorithm: fixedWindow
    limit: 1000
    per: 1d
    timeZone: America/New_York
