# JSON-RPC by method, and GraphQL by operation. Each call in a batch counts.
domain: rpc
rules:
  - name: json-rpc
    match: {path: /rpc}
    key: jwt.sub
    onMissingKey: deny
    algorithm: slidingWindow
    limit: 100
    per: 1m
    overrides:
      - {match: {body.method: [eth_getLogs, {prefix: debug_}]}, cost: 25}
  # A client names its operations as it likes, so the second rule bounds them all.
  - name: graphql-operation
    match: {path: /graphql}
    key: [jwt.sub, body.operationName]
    algorithm: slidingWindow
    limit: 5
    per: 1m
  - name: graphql
    match: {path: /graphql}
    key: jwt.sub
    onMissingKey: deny
    algorithm: slidingWindow
    limit: 100
    per: 1m
    overrides:
      - {match: {body.query: {contains: mutation}}, cost: 10}
