- name: only failures count
  steps:
    - {method: POST, path: /login, times: 20, expect: allowed}
    - {method: POST, path: /login, response: {status: 401}, times: 5, expect: allowed}
    - {method: POST, path: /login, expect: {refusedBy: failed-logins}}
    - {method: POST, path: /login, attrs: {ip: 203.0.113.7}, expect: allowed}
- name: no other way of asking gets more tries
  steps:
    - {method: POST, path: /login, response: {status: 401}, times: 5, expect: allowed}
    - {method: POST, path: /login.json, expect: refused}
    - {method: POST, path: //LOGIN/, expect: refused}
    - {method: POST, path: /login, headers: {x-forwarded-for: 203.0.113.7}, expect: refused}
