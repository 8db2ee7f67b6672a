---
# Raw, because every other module needs Python. It is tried again because a fresh machine's own updates hold apt's lock.
- name: Install Python
  ansible.builtin.raw: >-
    env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 sh -c
    'apt-get -qq update && apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends --no-upgrade
    ca-certificates python3 {{ "python3-venv" if "node_env" in fleet_steps else "python3-apt" }}'
  register: python_install
  until: python_install.rc | default(0) == 0
  retries: 5
  delay: 10
  changed_when: "'Setting up' in python_install.stdout"
