- name: every call of a batch counts, at its own price
  steps:
    - {method: POST, path: /rpc, attrs: &ada {jwt.sub: ada}, body: [{method: eth_call}, {method: eth_getLogs}], expect: {remaining: 74}}
    - {method: POST, path: /rpc, body: {method: eth_call}, expect: {status: 403}}
- name: an operation has a limit of its own, however it is sent
  steps:
    - &search {method: POST, path: /graphql, attrs: *ada, body: {operationName: Search}, times: 5, expect: allowed}
    - {<<: *search, expect: {refusedBy: graphql-operation}}
    - {path: "/graphql?operationName=Search", attrs: *ada, expect: {refusedBy: graphql-operation}}
    - {path: "/graphql?operationName=Other", attrs: *ada, expect: allowed}
    - {<<: *search, body: "{", expect: {status: 400}}
