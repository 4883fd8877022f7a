- name: the tighter limit only reports
  steps:
    - {times: 20, expect: allowed}
    - {times: 30, expect: {wouldRefuse: tighter, status: 200}}
    - {expect: {refusedBy: present}}
