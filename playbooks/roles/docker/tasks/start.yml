---
- name: Look for systemd
  ansible.builtin.stat:
    path: /run/systemd/system
  register: docker_systemd

- name: Start Docker's service
  ansible.builtin.systemd_service:
    name: docker
    state: started
    enabled: true
  when: docker_systemd.stat.exists

- name: Start Docker without systemd
  ansible.builtin.shell: >-
    docker info >/dev/null 2>&1 || PATH=$PATH:/usr/sbin:/sbin setsid -f dockerd </dev/null >>/var/log/docker.log 2>&1
  when: not docker_systemd.stat.exists
  changed_when: true

- name: Wait for Docker
  ansible.builtin.command: docker info
  register: docker_info
  until: docker_info.rc == 0
  retries: 60
  delay: 1
  changed_when: false
