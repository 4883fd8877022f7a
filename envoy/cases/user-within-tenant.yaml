- name: a refused request costs the tenant nothing
  steps:
    - {attrs: &ada {jwt.tenant: acme, jwt.sub: ada}, times: 30, expect: allowed}
    - {attrs: *ada, times: 100, expect: {refusedBy: per-user}}
    - {attrs: &bob {jwt.tenant: acme, jwt.sub: bob}, times: 20, expect: allowed}
    - {attrs: *bob, expect: {refusedBy: per-tenant}}
    - {attrs: *bob, headers: {x-tenant: other}, expect: {refusedBy: per-tenant}}
    - {attrs: {jwt.sub: bob}, expect: {status: 403}}
