---
# fleet runs this on one host at a time, and only where the probe found something missing. It names that in fleet_steps.
- name: Prepare a host for nodes
  hosts: all
  gather_facts: false
  vars:
    # Without NEEDRESTART_SUSPEND, apt on Ubuntu may restart the host's services.
    fleet_apt_environment:
      DEBIAN_FRONTEND: noninteractive
      NEEDRESTART_SUSPEND: "1"
  roles:
    - role: python
      when: "'python' in fleet_steps"
      become: "{{ fleet_needs_sudo }}"
    - role: docker
      when: "'docker' in fleet_steps"
      become: "{{ fleet_needs_sudo }}"
      environment: "{{ fleet_apt_environment }}"
    - role: nvidia_toolkit
      when: "'nvidia_toolkit' in fleet_steps"
      become: "{{ fleet_needs_sudo }}"
      environment: "{{ fleet_apt_environment }}"
    - role: node_env
      when: "'node_env' in fleet_steps"
