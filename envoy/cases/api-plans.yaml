- name: a tenant has its plan's limit, and nobody else can spend it
  steps:
    - {attrs: {jwt.tenant: acme}, times: 10, expect: allowed}
    - {attrs: {jwt.tenant: acme}, expect: {refusedBy: plan, retryAfter: 1}}
    - {attrs: {jwt.tenant: acme, jwt.plan: pro}, expect: allowed}
    - {path: /t/acme/orders, attrs: {jwt.tenant: other}, expect: {remaining: 9}}
    - {path: /t/acme/orders, expect: {status: 403}}
- name: a contract replaces the plan, and is renewed with the month
  start: 2026-01-31T23:00:00Z
  steps:
    - {attrs: &deal {jwt.tenant: acme, jwt.quota: 20}, times: 20, expect: {rules: [contract], status: 200}}
    - {attrs: *deal, expect: {refusedBy: contract, retryAfter: 3600}}
    - {wait: 1h, attrs: *deal, expect: allowed}
    - {attrs: {<<: *deal, jwt.quota: 0}, expect: refused}
