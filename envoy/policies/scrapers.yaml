# Behind a CDN, a script that asks for pages too fast is banned for an hour, and so is anyone who
# follows the link that robots.txt forbids.
domain: site
clientIp:
  trustedProxies: [10.0.0.0/8]
  header: cf-connecting-ip
rules:
  - name: pages
    match: {path: {not: {prefix: /assets/}}}
    key: ip
    algorithm: slidingWindow
    limit: 120
    per: 1m
    banFor: 1h
    overrides:
      - {match: {path: /trap}, limit: 0}
      - match:
          header.user-agent: [{not: {contains: Mozilla/}}, {contains: headless, ignoreCase: true}]
        limit: 10
