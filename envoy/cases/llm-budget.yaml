- name: each model has its price
  steps:
    - &call {method: POST, path: /v1/messages, attrs: {jwt.sub: ada}, body: {model: claude-opus}, response: {body: {usage: {input_tokens: 1000, output_tokens: 1000}}}}
    # 30,000 were spent, and this one's deposit is 10,000.
    - {<<: *call, body: {model: claude-haiku}, expect: {remaining: 9960000}}
    # That one cost 6,000, and this one's deposit is 50,000.
    - {<<: *call, expect: {remaining: 9914000}}
    - {<<: *call, headers: {x-api-key: fresh}, expect: {remaining: 9884000}}
    - {<<: *call, attrs: {}, expect: {status: 403}}
