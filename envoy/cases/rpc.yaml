- name: every call of a batch counts, at its own price
  steps:
    - {method: POST, path: /rpc, body: [{method: eth_call}, {method: eth_getLogs}], expect: {remaining: 74}}
- name: an operation has a limit of its own
  steps:
    - {method: POST, path: /graphql, body: {operationName: Search}, times: 5, expect: allowed}
    - {method: POST, path: /graphql, body: {operationName: Search}, expect: {refusedBy: graphql-operation}}
    - {method: POST, path: /graphql, body: "{", expect: {status: 400}}
