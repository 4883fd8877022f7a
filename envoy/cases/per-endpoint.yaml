- name: the ID makes no difference, and the endpoint does
  steps:
    - {path: /orders/1, times: 20, expect: allowed}
    - {path: /orders/2, expect: {refusedBy: per-endpoint}}
    - {path: /Orders/2/, expect: {refusedBy: per-endpoint}}
    - {path: /orders/2, headers: {authorization: Bearer made-up}, expect: {refusedBy: per-endpoint}}
    - {path: /orders/2/invoice, expect: allowed}
