# 100,000 tokens a minute for each user, whichever provider's API it calls.
domain: llm
rules:
  - name: tokens
    key: jwt.sub
    onMissingKey: deny
    limit: 100000
    per: 1m
    llm: {}
