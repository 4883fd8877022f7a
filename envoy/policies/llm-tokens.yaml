# 100,000 tokens a minute for each key. A request pays a deposit, and then what it really used.
# On Istio, a RequestAuthentication hides `bearer` unless it has `forwardOriginalToken: true`.
domain: llm
rules:
  # A streamed chat completion reports usage only with stream_options.include_usage.
  - name: openai
    match: {path: [/v1/chat/completions, /v1/responses]}
    key: bearer
    limit: 100000
    per: 1m
    cost: 1000
    countStatuses: 2xx
    responseCost:
      body: {firstOf: [/usage/total_tokens, /response/usage/total_tokens]}
      default: 8000
  # A stream reports its input tokens at the start, and may do so again at the end.
  - name: anthropic
    match: {path: /v1/messages}
    key: header.x-api-key
    limit: 100000
    per: 1m
    cost: 1000
    countStatuses: 2xx
    responseCost:
      body:
        - firstOf: [/usage/input_tokens, /message/usage/input_tokens]
        - /usage/output_tokens
      default: 8000
