- name: a key has its plan's limit
  steps:
    - {headers: {x-api-key: a}, times: 10, expect: allowed}
    - {headers: {x-api-key: a}, expect: {refusedBy: per-key}}
    - {headers: {x-api-key: a, x-plan: pro}, expect: {refusedBy: per-key}}
    - {headers: {x-api-key: [a, fresh]}, expect: {status: 400}}
    - {headers: {x-api-key: b}, attrs: {metadata.envoy.filters.http.ext_authz/plan: pro}, expect: {remaining: 99}}
    - {headers: {x-api-key: c}, attrs: {metadata.envoy.filters.http.ext_authz/plan: internal}, expect: {rules: []}}
- name: a request with no key is turned away
  steps:
    - {expect: {status: 403}}
