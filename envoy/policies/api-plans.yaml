# Plans with a limit for each second, hour and month, for the tenant in the path.
domain: saas
responseHeaders: [xRateLimit, ietf]
rules:
  # A contract's own monthly quota comes in the token, where 0 means suspended.
  - name: contract
    group: plan
    match: {path: {template: "/t/{tenant}/**"}, jwt.quota: {present: true}}
    key: path.tenant
    algorithm: fixedWindow
    timeZone: UTC
    limit: {from: jwt.quota, default: 0, min: 0, max: 100000000}
    per: 1mo
  - name: plan
    group: plan
    match: {path: {template: "/t/{tenant}/**"}}
    key: path.tenant
    algorithm: fixedWindow
    timeZone: UTC
    limits: [{limit: 10, per: 1s}, {limit: 100, per: 1h}, {limit: 10000, per: 1mo}]
    # The service can show what is left at /quota, which costs nothing.
    requestHeaders: true
    overrides:
      - match: {jwt.plan: pro, path: {template: "/t/{tenant}/quota"}}
        limits: &pro [{limit: 100, per: 1s}, {limit: 10000, per: 1h}, {limit: 1000000, per: 1mo}]
        cost: 0
      - {match: {jwt.plan: pro}, limits: *pro}
      - {match: {path: {template: "/t/{tenant}/quota"}}, cost: 0}
