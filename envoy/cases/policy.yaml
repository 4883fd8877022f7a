- name: the sixth order is refused
  steps:
    - {path: /api/orders, headers: {x-user: ada}, times: 5, expect: allowed}
    - {path: /api/orders, headers: {x-user: ada}, expect: {refusedBy: per-user, retryAfter: 12}}
    - {wait: 12s}
    - {path: /api/orders, headers: {x-user: ada}, expect: allowed}
- name: each user has an allowance, and only under /api/
  steps:
    - {path: /api/orders, headers: {x-user: ada}, times: 5}
    - {path: /api/orders, headers: {x-user: bob}, expect: {remaining: 4}}
    - {path: /healthz, headers: {x-user: ada}, expect: {rules: []}}
