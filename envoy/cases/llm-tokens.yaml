- name: a call holds a deposit, pays what it used, and pays nothing if it fails
  steps:
    - &call {method: POST, path: /v1/chat/completions, attrs: {jwt.sub: ada}, body: {max_tokens: 1000}, response: {status: 500}}
    - {<<: *call, response: {body: {usage: {prompt_tokens: 100000, completion_tokens: 500}}}, expect: {remaining: 99000}}
    - {<<: *call, expect: {refusedBy: tokens}}
    - {<<: *call, wait: 1s, expect: allowed}
- name: there is no way round it
  steps:
    - {<<: *call, response: {body: {usage: {input_tokens: 200000, output_tokens: 1}}}}
    - {<<: *call, headers: {authorization: Bearer fresh}, expect: {refusedBy: tokens}}
    - {<<: *call, path: "/v1beta/models/any:generateContent", expect: {refusedBy: tokens}}
    - {<<: *call, attrs: {}, expect: {status: 403}}
    - {path: /v1/realtime, attrs: {jwt.sub: ada}, headers: {upgrade: websocket}, expect: {status: 426}}
    - {path: /v1/responses/resp_1, attrs: {jwt.sub: ada}, expect: {rules: []}}
