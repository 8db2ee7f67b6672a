"""The fleet as a dynamic inventory for Ansible."""

import re
from typing import Any

from fleet.hosts.ansible import connection_variables
from fleet.ops.machine import target_of
from fleet.store.fleets import Store


def for_ansible(store: Store) -> dict[str, Any]:
    """Hosts that have not been logged in to are left out, because their keys are not pinned yet."""
    store.fleet()
    groups: dict[str, Any] = {"fleet": {"hosts": []}}
    variables, placed = dict[str, dict[str, object]](), store.placed_nodes()
    for host in store.hosts.all():
        if host.provider == "local":
            its: dict[str, object] = {"ansible_connection": "local"}
        elif host.address and (target := target_of(store, host)).pin.exists():
            its = connection_variables(target, target.pin, target.socket)
        else:
            continue
        name = re.sub(r"[^\w.-]+", "-", host.name)
        variables[name] = its | {"fleet_host": host.name, "fleet_nodes": [n.name for n in placed.get(host.name, ())]}
        for group in ("fleet", f"fleet_{host.provider}"):
            groups.setdefault(group, {"hosts": []})["hosts"].append(name)
    return groups | {"_meta": {"hostvars": variables}}
