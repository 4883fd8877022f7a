# Five failed logins a minute from one address. Successful ones are refunded.
domain: accounts
# They would tell a guesser how many tries remain.
responseHeaders: none
rules:
  - name: failed-logins
    # Rails serves /login.json too.
    match: {method: POST, path: [/login, {prefix: /login.}]}
    key: ip
    algorithm: slidingWindow
    limit: 5
    per: 1m
    countStatuses: [401, 403]
