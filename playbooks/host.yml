---
# fleet runs this on one host at a time, and only where the probe found something missing.
# fleet_steps names the roles that are needed, in order.
- name: Prepare a host for nodes
  hosts: all
  gather_facts: false
  environment:
    DEBIAN_FRONTEND: noninteractive
    NEEDRESTART_SUSPEND: "1" # or apt on Ubuntu may restart the host's services
  tasks:
    - name: Load the roles
      ansible.builtin.include_role:
        name: "{{ fleet_step }}"
        apply:
          become: "{{ fleet_needs_sudo and fleet_step != 'node_env' }}"
      loop: "{{ fleet_steps }}"
      loop_control:
        loop_var: fleet_step
