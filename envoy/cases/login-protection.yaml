- name: five wrong passwords lock the account, however it is spelt
  steps:
    - &wrong {method: POST, path: /login, body: {username: ada}, response: {status: 401}, times: 4, expect: allowed}
    - {method: POST, path: /login, body: {username: ada}, expect: allowed}
    - {<<: *wrong, times: 5}
    - {method: POST, path: /login, body: {username: " ADA"}, expect: {refusedBy: account, retryAfter: 900}}
    - {wait: 15m, method: POST, path: /login, body: {username: ada}, expect: allowed}
- name: no other way of asking gets more tries
  steps:
    - {<<: *wrong, times: 5}
    - &locked {method: POST, path: /login.json, body: {username: ada}, expect: {refusedBy: account}}
    - {<<: *locked, path: /Login/}
    - {<<: *locked, path: /a/../%6cogin}
    - {<<: *locked, body: username=ada, headers: {content-type: application/x-www-form-urlencoded}}
    - {<<: *locked, body: {}, expect: {status: 403}}
    - {<<: *locked, body: '{"username": "eve", "username": "ada"}', expect: {status: 400}}
