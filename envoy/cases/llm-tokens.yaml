- name: a call pays what it used, and a failed one nothing
  steps:
    - &call {method: POST, path: /v1/chat/completions, attrs: {jwt.sub: ada}, response: {status: 500}}
    - {<<: *call, response: {body: {usage: {total_tokens: 99500}}}, expect: {remaining: 99000}}
    - {<<: *call, expect: {refusedBy: openai}}
    - {<<: *call, headers: {authorization: Bearer fresh}, expect: refused}
    - {<<: *call, path: /V1/chat/completions/, expect: refused}
    - {<<: *call, wait: 1s, expect: allowed}
