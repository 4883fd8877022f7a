- name: every route to the back end shares its limit
  steps:
    - {path: /monthly, attrs: {cluster: reports}, times: 50, expect: allowed}
    - {path: /export, attrs: {cluster: reports}, expect: {refusedBy: reports}}
    - {path: /export, attrs: {cluster: orders}, expect: allowed}
