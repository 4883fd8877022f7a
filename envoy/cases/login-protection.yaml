- name: five wrong passwords lock the account, however it is spelt
  steps:
    - &wrong {method: POST, path: /login, body: {username: ada}, response: {status: 401}, times: 4, expect: allowed}
    - {method: POST, path: /login, body: {username: ada}, expect: allowed}
    - {<<: *wrong, times: 5}
    - {method: POST, path: /login, body: {username: " ADA"}, expect: {refusedBy: account, retryAfter: 900}}
    - {wait: 15m, method: POST, path: /login, body: {username: ada}, expect: allowed}
