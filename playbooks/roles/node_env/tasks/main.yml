---
- name: Install the node's packages
  ansible.builtin.command:
    argv: [sh, -ec, "{{ fleet_install }}"]
    chdir: ~/.fleet
  changed_when: true
