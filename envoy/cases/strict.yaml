- name: nothing comes back until the minute has passed
  steps:
    - {times: 30, expect: allowed}
    - {wait: 59s, expect: {refusedBy: strict}}
    - {wait: 3s, times: 30, expect: allowed}
