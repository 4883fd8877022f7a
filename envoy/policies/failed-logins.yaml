# Five failed logins a minute from one address. Successful ones are refunded.
domain: accounts
rules:
  - name: failed-logins
    match: {method: POST, path: /login}
    key: ip
    algorithm: slidingWindow
    limit: 5
    per: 1m
    countStatuses: [401, 403]
