---
- name: Install the workload's packages
  ansible.builtin.apt:
    name: "{{ fleet_packages }}"
    update_cache: true
    install_recommends: false
    lock_timeout: 300
