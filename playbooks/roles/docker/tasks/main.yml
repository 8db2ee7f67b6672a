---
- name: Look for Docker
  ansible.builtin.shell: PATH=$PATH:/usr/sbin:/snap/bin command -v docker
  register: docker_found
  changed_when: false
  failed_when: false

- name: Install Docker
  ansible.builtin.apt:
    name: [docker.io, iptables]
    lock_timeout: 300
  when: docker_found.rc != 0

- name: Start Docker
  ansible.builtin.import_tasks: start.yml
