- name: twenty wait behind the first
  steps:
    - {times: 21, expect: allowed}
    - {expect: {refusedBy: smooth}}
    - {wait: 100ms, expect: allowed}
