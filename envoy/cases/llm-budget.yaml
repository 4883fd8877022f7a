- name: each model has its price
  steps:
    - &call
      method: POST
      path: /v1/messages
      attrs: {jwt.team: search}
      body: {model: claude-opus, max_tokens: 2000}
      response: {body: {usage: {input_tokens: 1000, output_tokens: 1000}}}
      expect: {remaining: 12.45}
    # That one cost 0.03, and this one's deposit is 0.01.
    - {<<: *call, body: {model: claude-haiku, max_tokens: 2000}, expect: {remaining: 12.46}}
    # That one cost 0.006.
    - {<<: *call, expect: {remaining: 12.414}}
- name: a caller cannot choose its team, nor a cheaper model than it calls
  steps:
    - {<<: *call, path: /model/claude-opus/converse, body: {model: haiku, inferenceConfig: {maxTokens: 2000}}}
    - {<<: *call, headers: {x-api-key: fresh}, expect: {remaining: 12.42}}
    - {<<: *call, body: '{"model": "haiku", "model": "opus"}', expect: {status: 400}}
    - {<<: *call, attrs: {}, expect: {status: 403}}
- name: the last call may overdraw, and is the last
  steps:
    - {<<: *call, body: {max_tokens: 128000, n: 5}, response: {after: 1m}, expect: {status: 200, remaining: 0}}
    - {<<: *call, expect: {refusedBy: budget}}
