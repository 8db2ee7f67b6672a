---
- name: Install the node's packages
  ansible.builtin.command:
    argv: "{{ ['sh'] + item }}"
    chdir: ~/.fleet
  loop: "{{ fleet_installs }}"
  changed_when: true
