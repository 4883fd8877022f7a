# 100,000 tokens a minute for each user. A request pays a deposit, and then what it really used.
domain: llm
rules:
  # A streamed chat completion reports usage only with stream_options.include_usage.
  - name: openai
    match: {path: [/v1/chat/completions, /v1/responses]}
    <<: &budget {key: jwt.sub, onMissingKey: deny, limit: 100000, per: 1m, cost: 1000, countStatuses: 2xx}
    responseCost:
      body: {firstOf: [/usage/total_tokens, /response/usage/total_tokens]}
      default: 8000
  # input_tokens leaves the cache out. As in Anthropic's own rate limits, tokens that are written to
  # the cache count, and those read from it do not. A stream reports its input at the start.
  - name: anthropic
    match: {path: /v1/messages}
    <<: *budget
    responseCost:
      body:
        - firstOf: [/usage/input_tokens, /message/usage/input_tokens]
        - firstOf: [/usage/cache_creation_input_tokens, /message/usage/cache_creation_input_tokens]
        - /usage/output_tokens
      default: 8000
  - name: gemini
    match: {path: [{suffix: ":generateContent"}, {suffix: ":streamGenerateContent"}]}
    <<: *budget
    responseCost: {body: /usageMetadata/totalTokenCount, default: 8000}
  - name: ollama
    match: {path: [/api/chat, /api/generate]}
    <<: *budget
    responseCost: {body: [/prompt_eval_count, /eval_count], default: 8000}
