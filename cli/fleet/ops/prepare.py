"""Puts on a host whatever its nodes need and the probe did not find."""

import shlex
import threading
from collections.abc import Callable

from fleet import assets
from fleet.errors import HostError
from fleet.ops.machine import Machine
from fleet.plan.hosting import HostPlan

_INSTALL_SECONDS = 45 * 60


def code_folder() -> str:
    return f"code/{assets.code_digest()}"


def prepare(machine: Machine, plan: HostPlan, say: Callable[[str], None], cancelled: threading.Event) -> str:
    """Returns what the runtime starts nodes in: an environment's folder, or an image."""
    host, facts, software = machine.host, machine.facts, plan.software
    if not host.rental and (unlisted := [plan.changes[key] for key in plan.changes.keys() - set(host.agreed_changes)]):
        raise HostError(f"it now needs a change that the plan did not list ({unlisted[0]}); run `fleet up` again")
    if f"{facts.root}/{code_folder()}" not in facts.present:
        machine.link.put(code_folder(), assets.node_files())

    folder = f"envs/{assets.environment_name(software.build)}"
    install = [f"{code_folder()}/install.sh", folder, software.build, *software.extra_locks]
    needs_packages = software.runtime == "process" and not plan.environment
    steps = [*plan.changes, *["node_env"] * needs_packages]
    if steps and host.provider == "local":
        say("installing the node's packages")
        machine.link.run(f'cd "$root"; exec sh {shlex.join(install)}', _INSTALL_SECONDS)
    elif steps:
        from fleet.hosts.ansible import run_playbook
        from fleet.hosts.gateway import GatewayLink
        from fleet.hosts.ssh import SshLink

        assert isinstance(machine.link, SshLink | GatewayLink)
        variables = {"fleet_steps": steps, "fleet_install": install, "fleet_needs_sudo": facts.uid != 0}
        run_playbook(machine.link.target, variables, lambda task: say(f"Ansible: {task}"), cancelled)

    if software.runtime == "process":
        return plan.environment or f"{facts.root}/{folder}"
    from fleet.hosts import engine

    if steps:
        machine.forget_facts()
    if software.image:
        engine.pull_image(machine.engine, software.image, say)
    return software.image or engine.build_image(
        machine.engine, software.build, software.extra_locks, software.base_image, say
    )
