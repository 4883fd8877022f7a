- name: the hour's limit holds across seconds, and a look is free
  steps:
    - &second {wait: 1s, path: /t/acme/orders, times: 10, expect: allowed}
    - {path: /t/acme/orders, expect: {refusedBy: plan, retryAfter: 1}}
    - {wait: 1s, path: /t/acme/quota, times: 50, expect: {remaining: 10}}
    - *second
    - *second
    - *second
    - *second
    - *second
    - *second
    - *second
    - *second
    - *second
    - {wait: 1s, path: /t/acme/orders, expect: {refusedBy: plan, retryAfter: 3588}}
    - {path: /t/acme/orders, attrs: {jwt.plan: pro}, expect: allowed}
- name: a contract replaces the plan, and is renewed with the month
  start: 2026-01-31T23:00:00Z
  steps:
    - {path: /t/acme/orders, attrs: {jwt.quota: 20}, times: 20, expect: {rules: [contract], status: 200}}
    - {path: /t/acme/orders, attrs: {jwt.quota: 20}, expect: {refusedBy: contract, retryAfter: 3600}}
    - {wait: 1h, path: /t/acme/orders, attrs: {jwt.quota: 20}, expect: allowed}
    - {path: /t/acme/orders, attrs: {jwt.quota: 0}, expect: refused}
