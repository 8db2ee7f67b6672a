"""Puts this very fleet on another machine, under ~/.fleet, with its packages from the hashed lock."""

import shlex
import threading
from collections.abc import Callable

from fleet import assets
from fleet.errors import BadInput
from fleet.hosts.link import at
from fleet.hosts.ssh import SshLink
from fleet.ops.machine import Machine
from fleet.ops.service import PROGRAM_VARIABLE
from fleet.plan import hardware

PROGRAM = "bin/fleet"
_INSTALL_SECONDS = 20 * 60


def install(machine: Machine, say: Callable[[str], None], agree: Callable[[str], None]) -> None:
    """`agree` is asked before anything is done as root, and raises to refuse."""
    link, files = machine.link, assets.controller_files()
    code = f"controller/{assets.digest(*files, *files.values())}"
    environment = f"envs/controller-{assets.digest(files[f'fleet/data/node/locks/{assets.CONTROLLER}.txt'])}"
    found = link.run(
        f"""
        [ ! -e {at("ends-at")} ] || echo rental
        env={at(environment)}
        if [ -e "$env/installed/{assets.CONTROLLER}" ] && [ -x "$env/bin/python" ]; then echo packages; fi
        if grep -qsF {code} {at(PROGRAM)} && [ -d {at(code)} ]; then echo code; fi
        """
    ).split()
    if "rental" in found:
        raise BadInput(f"--on {machine.host.name} is a rental, and your keys go only to a machine of your own")
    if {"packages", "code"} <= set(found):
        return
    say("installing fleet")
    link.put(code, files)
    if "packages" not in found:
        _install_packages(machine, [f"{code}/fleet/data/node/install.sh", environment, assets.CONTROLLER], say, agree)
    launcher = [
        f"#!/bin/sh\nroot={link.root}",
        f"export PYTHONPATH={at(code)} {PROGRAM_VARIABLE}={at(PROGRAM)}",
        f'exec {at(environment)}/bin/python -P -m fleet "$@"\n',
    ]
    link.run(f"mkdir -p {at('bin')}")
    link.write(PROGRAM, "\n".join(launcher).encode(), mode=0o755)


def _install_packages(
    machine: Machine, words: list[str], say: Callable[[str], None], agree: Callable[[str], None]
) -> None:
    command = shlex.join(["sh", *words])
    if not (facts := machine.facts).has_python:
        from fleet.hosts.ansible import run_playbook

        agree(f"On {machine.host.name}, as root, fleet will: {hardware.python_change(facts)}.")
        assert isinstance(machine.link, SshLink)
        variables = {
            "fleet_steps": ["python", "node_env"],
            "fleet_install": command,
            "fleet_needs_sudo": facts.uid != 0,
        }
        run_playbook(machine.link.target, variables, lambda task: say(f"Ansible: {task}"), threading.Event())
    else:
        machine.link.run(f'cd "$root"; exec {command}', _INSTALL_SECONDS)
