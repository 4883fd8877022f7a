- name: each tool has a limit of its own, and the rest of the session has none
  steps:
    - &call {method: POST, path: /mcp, attrs: {jwt.sub: ada}, body: &deploy {id: 1, method: tools/call, params: {name: deploy}}, times: 10, expect: allowed}
    - {<<: *call, expect: {refusedBy: per-tool, status: 200}}
    - {<<: *call, body: {id: 2, method: tools/call, params: {name: search}}, times: 30}
    - {<<: *call, body: {id: 3, method: tools/list}, times: 100}
    - {<<: *call, attrs: {jwt.sub: bob}}
- name: there is no way round it
  steps:
    - *call
    - {<<: *call, body: [{id: 4, method: ping}, *deploy], expect: {refusedBy: per-tool, status: 200}}
    - {<<: *call, body: {method: tools/call, params: {name: deploy}}, expect: {refusedBy: per-tool, status: 202}}
    - {<<: *call, headers: {mcp-session-id: fresh, mcp-name: search}, expect: refused}
    - {<<: *call, attrs: {}, expect: refused}
