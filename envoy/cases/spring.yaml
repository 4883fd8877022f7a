- name: the bucket refills by whole seconds
  steps:
    - &order {path: /orders, headers: {x-user: ada}, times: 20, expect: allowed}
    - {<<: *order, wait: 900ms, times: 1, expect: {refusedBy: orders}}
    - {<<: *order, wait: 100ms, times: 10}
