# A paid API. Each tenant has a rate, and a monthly quota that begins on its own billing day.
domain: saas
responseHeaders: [xRateLimit, ietf]
quotaEndpoint: {path: /quota, rules: monthly}
rules:
  - name: rate
    key: jwt.tenant
    onMissingKey: deny
    limit: 10
    per: 1s
    overrides:
      - {match: {jwt.plan: pro}, limit: 100}
  - name: monthly
    key: jwt.tenant
    onMissingKey: deny
    algorithm: fixedWindow
    timeZone: UTC
    per: 1mo
    # A contract's own quota comes in the token, where 0 leaves only credit.
    limit: {from: jwt.quota, default: 10000, min: 0, max: 100000000}
    anchor: {from: jwt.billing_day, default: 1}
    keep: 90d
    adjustable: true
    showKey: true
    overrides:
      - {match: {jwt.plan: pro}, overage: 20%}
