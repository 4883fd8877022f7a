# An MCP server's tools: 60 calls a minute for each user, and 10 of any one tool.
# A refusal is an error for that call alone, so the client's session lives on.
domain: mcp
refusal: {format: jsonRpc}
rules:
  - name: per-tool
    match: &call {body.method: tools/call}
    key: [jwt.sub, body./params/name]
    onMissingKey: deny
    algorithm: slidingWindow
    limit: 10
    per: 1m
    overrides:
      - {match: {body./params/name: search}, limit: 30}
  - name: per-user
    match: *call
    key: jwt.sub
    onMissingKey: deny
    algorithm: slidingWindow
    limit: 60
    per: 1m
