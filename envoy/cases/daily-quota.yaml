- name: the quota is renewed at midnight in New York
  start: 2026-07-01T03:00:00Z
  steps:
    - {headers: {x-api-key: a}, times: 1000, expect: allowed}
    - {headers: {x-api-key: a}, expect: {refusedBy: daily, retryAfter: 3600}}
    - {wait: 1h, headers: {x-api-key: a}, expect: {remaining: 999}}
