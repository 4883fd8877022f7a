- name: an item is locked for as long as its checkout runs
  steps:
    - {method: POST, path: "/checkout?item=7", response: {after: 1m}, expect: allowed}
    - {wait: 59s, method: POST, path: "/checkout?item=7", expect: {refusedBy: checkout}}
    - {method: POST, path: "/Checkout?item=%37", expect: {refusedBy: checkout}}
    - {method: POST, path: "/checkout?item=8&item=7", expect: {status: 400}}
    - {method: POST, path: "/checkout?item=8", expect: allowed}
    - {wait: 1s, method: POST, path: "/checkout?item=7", expect: allowed}
