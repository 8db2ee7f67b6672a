---
# Docker finds the toolkit only when it starts. The check comes first, so that a refusal leaves the host as it was.
- name: Check that a restart of Docker would stop no container
  ansible.builtin.command: docker ps --quiet
  register: nvidia_toolkit_containers
  changed_when: false
  failed_when: nvidia_toolkit_containers.rc != 0 or nvidia_toolkit_containers.stdout != ""

- name: Fetch NVIDIA's signing key
  ansible.builtin.get_url:
    url: "{{ nvidia_toolkit_source }}/gpgkey"
    dest: /usr/share/keyrings/nvidia-container-toolkit.asc
    mode: "0644"

- name: Add NVIDIA's apt source
  ansible.builtin.copy:
    dest: /etc/apt/sources.list.d/nvidia-container-toolkit.list
    content: >
      deb [signed-by=/usr/share/keyrings/nvidia-container-toolkit.asc]
      {{ nvidia_toolkit_source }}/stable/deb/$(ARCH) /
    mode: "0644"
    force: false

- name: Install the NVIDIA container toolkit
  ansible.builtin.apt:
    name: nvidia-container-toolkit
    install_recommends: false
    update_cache: true
    lock_timeout: 300

- name: Stop Docker, unless a container has started meanwhile
  ansible.builtin.shell: |
    [ -z "$(docker ps --quiet)" ] || { echo "a container is running; restart Docker yourself" >&2; exit 1; }
    if [ -d /run/systemd/system ]; then exec systemctl stop docker.service; fi
    kill "$(cat /var/run/docker.pid)"
    timeout 60 sh -c 'while [ -e /var/run/docker.pid ]; do sleep 1; done'
  changed_when: true

- name: Start Docker again
  ansible.builtin.include_role:
    name: docker
    tasks_from: start.yml
