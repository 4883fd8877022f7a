- name: the quota is renewed at midnight in New York
  start: 2026-07-01T03:00:00Z
  steps:
    - {attrs: {jwt.sub: ada}, times: 1000, expect: allowed}
    - {attrs: {jwt.sub: ada}, expect: {refusedBy: daily, retryAfter: 3600}}
    - {wait: 1h, attrs: {jwt.sub: ada}, expect: {remaining: 999}}
- name: a caller cannot choose whose quota it spends
  steps:
    - {attrs: {jwt.sub: ada}, headers: {x-api-key: a}, expect: {remaining: 999}}
    - {attrs: {jwt.sub: ada}, headers: {x-api-key: b}, expect: {remaining: 998}}
    - {headers: {x-api-key: c}, expect: {status: 403}}
