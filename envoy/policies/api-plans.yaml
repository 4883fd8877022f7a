# Plans with a limit for each second, hour and month, for the tenant in a verified token.
domain: saas
responseHeaders: [xRateLimit, ietf]
rules:
  # A contract's own monthly quota comes in the token, where 0 means suspended.
  - name: contract
    group: plan
    match: {jwt.quota: {present: true}}
    key: jwt.tenant
    onMissingKey: deny
    algorithm: fixedWindow
    timeZone: UTC
    limit: {from: jwt.quota, default: 0, min: 0, max: 100000000}
    per: 1mo
  - name: plan
    group: plan
    key: jwt.tenant
    onMissingKey: deny
    algorithm: fixedWindow
    timeZone: UTC
    limits: [{limit: 10, per: 1s}, {limit: 100, per: 1h}, {limit: 10000, per: 1mo}]
    overrides:
      - match: {jwt.plan: pro}
        limits: [{limit: 100, per: 1s}, {limit: 10000, per: 1h}, {limit: 1000000, per: 1mo}]
