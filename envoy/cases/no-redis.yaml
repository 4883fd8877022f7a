- name: a hundred pass at once
  steps:
    - {times: 100, expect: allowed}
    - {expect: {refusedBy: per-proxy}}
