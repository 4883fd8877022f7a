- name: a tenant has its plan's rate, and nobody else can spend it
  steps:
    - {attrs: {jwt.tenant: acme}, times: 10, expect: allowed}
    - {attrs: {jwt.tenant: acme}, expect: {refusedBy: rate, retryAfter: 1}}
    - {path: /t/acme/orders, attrs: {jwt.tenant: other}, expect: {remaining: 9}}
    - {path: /t/acme/orders, expect: {status: 403}}
- name: the quota is renewed on the tenant's billing day, and it can always ask how it stands
  start: 2026-02-27T23:00:00Z
  steps:
    - {attrs: &deal {jwt.tenant: acme, jwt.quota: 5, jwt.billing_day: 31}, times: 5, expect: allowed}
    - {attrs: *deal, expect: {refusedBy: monthly, retryAfter: 3600}}
    - {attrs: *deal, path: /quota, expect: allowed}
    - {attrs: *deal, path: /quota/../orders, expect: refused}
    - {attrs: *deal, path: /quota, method: POST, expect: refused}
    - {attrs: {<<: *deal, jwt.billing_day: 27}, expect: {refusedBy: monthly, retryAfter: 3600}}
    - {wait: 1h, attrs: *deal, expect: {remaining: 4}}
- name: the pro plan may run over by a fifth
  steps:
    - {attrs: &pro {jwt.tenant: acme, jwt.plan: pro, jwt.quota: 20}, times: 20, expect: allowed}
    - {attrs: *pro, times: 4, expect: {status: 200, remaining: 0}}
    - {attrs: *pro, expect: {refusedBy: monthly}}
