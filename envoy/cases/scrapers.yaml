- name: a script is banned after ten pages
  steps:
    - {headers: {user-agent: curl}, times: 10, expect: allowed}
    - {headers: {user-agent: curl}, expect: {refusedBy: pages, retryAfter: 3600}}
    - {headers: {user-agent: Mozilla/5.0, cf-connecting-ip: 203.0.113.7}, expect: refused}
    - {path: /assets/../page, expect: refused}
- name: the trap bans a browser too
  steps:
    - {path: /trap, headers: &browser {user-agent: Mozilla/5.0}, expect: refused}
    - {wait: 59m, headers: *browser, expect: refused}
    - {wait: 1m, headers: *browser, expect: allowed}
