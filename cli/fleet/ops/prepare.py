"""Puts on a host whatever its nodes need and the probe did not find."""

import shlex
import threading
from collections.abc import Callable, Mapping, Set
from pathlib import Path

from fleet import assets
from fleet.errors import HostError, JobFailed, Unreachable
from fleet.hosts.link import at
from fleet.ops.machine import Machine
from fleet.plan.hosting import HostPlan, Purpose
from fleet_node.contract.spec import Weights

_INSTALL_SECONDS = 45 * 60
_PLAYED = "code/playbook-"


def code_folder() -> str:
    return f"code/{assets.code_digest()}"


def prepare(
    machine: Machine, plan: HostPlan, models: Set[Weights], say: Callable[[str], None], cancelled: threading.Event
) -> dict[Purpose, str]:
    """Returns what the runtime starts each in: an environment's folder, or an image."""
    environments = _install(machine, plan, models, say, cancelled)
    if (playbook := plan.job.settings.playbook) and machine.host.provider != "local":
        try:
            done = f"{_PLAYED}{assets.digest(playbook.read_bytes())}"
        except OSError as error:
            if any(path.startswith(f"{machine.facts.root}/{_PLAYED}") for path in machine.facts.present):
                return environments  # it has run here, and a repair must not fail because its file has moved since
            raise JobFailed(f"cannot read --playbook {playbook}: {error.strerror}") from error
        if f"{machine.facts.root}/{done}" not in machine.facts.present:
            _run_playbook(machine, playbook, {}, say, cancelled)
            machine.link.run(f'rm -rf "$root"/{_PLAYED}*; mkdir {at(done)}')
    return environments


def _install(
    machine: Machine, plan: HostPlan, models: Set[Weights], say: Callable[[str], None], cancelled: threading.Event
) -> dict[Purpose, str]:
    host, facts = machine.host, machine.facts
    if not host.rental and (unlisted := [plan.changes[key] for key in plan.changes.keys() - set(host.agreed_changes)]):
        raise HostError(f"it now needs a change that the plan did not list ({unlisted[0]}); run `fleet up` again")
    if f"{facts.root}/{code_folder()}" not in facts.present:
        machine.link.put(code_folder(), assets.node_files())

    folders = {purpose: f"envs/{assets.environment_name(one.build)}" for purpose, one in plan.software.items()}
    fetch = " ".join(f"{one.name}@{one.revision}" for one in models if not one.uploaded)
    script = {purpose: ["env", f"FLEET_FETCH={fetch * (purpose == 'nodes')}", "sh"] for purpose in plan.software}
    installs = [
        shlex.join([*script[purpose], f"{code_folder()}/install.sh", folders[purpose], one.build, *one.extra_locks])
        for purpose, one in plan.software.items()
        if plan.runtime == "process" and purpose not in plan.environments
    ]
    steps = [*plan.changes, *["node_env"] * bool(installs)]
    if steps and host.provider == "local":
        say("installing the node's packages")
        for install in installs:
            machine.link.run(f'cd "$root"; exec {install}', _INSTALL_SECONDS)
    elif steps:
        packages = [name for one in plan.software.values() for name in one.apt]
        variables = {"fleet_steps": steps, "fleet_install": "; ".join(installs), "fleet_packages": packages}
        _run_playbook(machine, assets.PLAYBOOKS / "host.yml", variables, say, cancelled)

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


def _run_playbook(
    machine: Machine, playbook: Path, what: Mapping[str, object], say: Callable[[str], None], cancelled: threading.Event
) -> None:
    from fleet.hosts.ansible import run_playbook
    from fleet.hosts.gateway import GatewayLink
    from fleet.hosts.ssh import SshLink

    assert isinstance(machine.link, SshLink | GatewayLink)
    variables = {**what, "fleet_needs_sudo": machine.facts.uid != 0}
    try:
        run_playbook(machine.link.target, variables, lambda task: say(f"Ansible: {task}"), cancelled, playbook)
    except HostError as error:
        is_the_jobs = "No package matching" in str(error) or not (what or isinstance(error, Unreachable))
        raise (JobFailed(str(error)) if is_the_jobs else error) from None
