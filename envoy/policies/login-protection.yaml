# Five wrong passwords lock an account for a quarter of an hour, and a right one forgives the rest.
# A network that tries many accounts is locked out too, and is not forgiven.
domain: accounts
# They would tell a guesser how many tries remain.
responseHeaders: none
rules:
  - name: account
    # Rails serves /login.json too.
    match: &login {method: POST, path: [/login, {prefix: /login.}]}
    key: {from: body.username, ignoreCase: true}
    onMissingKey: deny
    algorithm: slidingWindow
    limit: 5
    per: 10m
    countStatuses: 401
    resetOnStatuses: 2xx
    banFor: 15m
  - name: network
    match: *login
    key: {from: ip, ipv4Prefix: 24, ipv6Prefix: 48}
    algorithm: slidingWindow
    limit: 20
    per: 10m
    countStatuses: 401
    banFor: 1h
