"""Puts on a host whatever its nodes need and the probe did not find."""

import shlex
import threading
from collections.abc import Callable

from fleet import assets
from fleet.errors import HostError, JobFailed
from fleet.ops.machine import Machine
from fleet.plan.hosting import HostPlan, Purpose

_INSTALL_SECONDS = 45 * 60


def code_folder() -> str:
    return f"code/{assets.code_digest()}"


def prepare(
    machine: Machine, plan: HostPlan, say: Callable[[str], None], cancelled: threading.Event
) -> dict[Purpose, str]:
    """Returns what the runtime starts each in: an environment's folder, or an image."""
    host, facts = machine.host, machine.facts
    if not host.rental and (unlisted := [plan.changes[key] for key in plan.changes.keys() - set(host.agreed_changes)]):
        raise HostError(f"it now needs a change that the plan did not list ({unlisted[0]}); run `fleet up` again")
    if f"{facts.root}/{code_folder()}" not in facts.present:
        machine.link.put(code_folder(), assets.node_files())

    folders = {purpose: f"envs/{assets.environment_name(one.build)}" for purpose, one in plan.software.items()}
    installs = [
        shlex.join(["sh", f"{code_folder()}/install.sh", folders[purpose], one.build, *one.extra_locks])
        for purpose, one in plan.software.items()
        if plan.runtime == "process" and purpose not in plan.environments
    ]
    steps = [*plan.changes, *["node_env"] * bool(installs)]
    if steps and host.provider == "local":
        say("installing the node's packages")
        for install in installs:
            machine.link.run(f'cd "$root"; exec {install}', _INSTALL_SECONDS)
    elif steps:
        _run_roles(machine, plan, {"fleet_steps": steps, "fleet_install": "; ".join(installs)}, say, cancelled)

    if plan.runtime == "process":
        return {purpose: f"{facts.root}/{folder}" for purpose, folder in folders.items()} | plan.environments
    from fleet.hosts import engine

    if steps:
        machine.forget_facts()
    for image in filter(None, (one.image for one in plan.software.values())):
        engine.pull_image(machine.engine, image, say)
    return {
        purpose: one.image or engine.build_image(machine.engine, one, say) for purpose, one in plan.software.items()
    }


def _run_roles(
    machine: Machine, plan: HostPlan, what: dict[str, object], say: Callable[[str], None], cancelled: threading.Event
) -> None:
    from fleet.hosts.ansible import run_playbook
    from fleet.hosts.gateway import GatewayLink
    from fleet.hosts.ssh import SshLink

    assert isinstance(machine.link, SshLink | GatewayLink)
    packages = [name for one in plan.software.values() for name in one.apt]
    variables = what | {"fleet_packages": packages, "fleet_needs_sudo": machine.facts.uid != 0}
    try:
        run_playbook(machine.link.target, variables, lambda task: say(f"Ansible: {task}"), cancelled)
    except HostError as error:
        raise (JobFailed(str(error)) if "No package matching" in str(error) else error) from None
