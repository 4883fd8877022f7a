- name: clients behind the load balancer are told apart
  steps:
    - &ada {attrs: {ip: 10.0.0.1}, headers: {x-forwarded-for: 203.0.113.7}, times: 20, expect: allowed}
    - {<<: *ada, times: 1, expect: {refusedBy: per-ip}}
    - {<<: *ada, path: /healthz}
    - {<<: *ada, headers: {x-forwarded-for: 203.0.113.8}}
