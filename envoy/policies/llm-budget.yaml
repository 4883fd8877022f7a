# Ten dollars a day for each user, counted in millionths of a dollar. `times` is then a model's price
# in dollars for a million tokens. The prices here are examples.
domain: llm
rules:
  - name: budget
    match: {method: POST, path: /v1/messages}
    key: jwt.sub
    onMissingKey: deny
    algorithm: fixedWindow
    timeZone: UTC
    limit: 10000000
    per: 1d
    countStatuses: 2xx
    # A model that is not listed pays the highest price.
    cost: 50000
    responseCost:
      default: 500000
      body:
        - {firstOf: &input [/usage/input_tokens, /message/usage/input_tokens], times: 5}
        - {firstOf: &written [/usage/cache_creation_input_tokens, /message/usage/cache_creation_input_tokens], times: 6.25}
        - {firstOf: &read [/usage/cache_read_input_tokens, /message/usage/cache_read_input_tokens], times: 0.5}
        - {pointer: /usage/output_tokens, times: 25}
    overrides:
      - match: {body.model: {contains: haiku}}
        cost: 10000
        responseCost:
          default: 100000
          body:
            - {firstOf: *input, times: 1}
            - {firstOf: *written, times: 1.25}
            - {firstOf: *read, times: 0.1}
            - {pointer: /usage/output_tokens, times: 5}
