"""Runs Ansible: a playbook on one host, with the link's address, key and pinned host key, or to read a user's file."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fleet import assets
from fleet.environment import environment_without_secrets, secret_names
from fleet.errors import BadInput, Cancelled, HostError, Unreachable
from fleet.hosts.ssh_target import ONLY_SHARED, Target, as_options

_LIMIT_SECONDS = 45 * 60


def connection_variables(target: Target, known_hosts: Path, shared: Path | None, **others: str) -> dict[str, object]:
    """`shared` is the socket of a gateway's one connection."""
    if shared:
        others = ONLY_SHARED | {"ControlPath": f'"{shared}"'}
    return {
        "ansible_host": target.address.host,
        "ansible_port": target.port,
        "ansible_user": target.option("user"),
        "ansible_ssh_args": shlex.join([*as_options(others), *target.openssh_arguments(known_hosts)]),
    }


def _environment(folder: str) -> dict[str, str]:
    """Ansible works in `folder`, and still finds what the user has installed from Galaxy."""
    home = os.environ.get("ANSIBLE_HOME", "~/.ansible")
    paths = {
        f"ANSIBLE_{kind.upper()}_PATH": f"{home}/{kind}:/usr/share/ansible/{kind}" for kind in ("collections", "roles")
    }
    return {name: os.environ.get(name, path) for name, path in paths.items()} | {
        "PATH": f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
        "LC_ALL": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        "ANSIBLE_CONFIG": str(assets.PLAYBOOKS / "ansible.cfg"),
        "ANSIBLE_HOME": folder,
    }


def _ask(subject: Path, folder: str, *command: str, **variables: str) -> str:
    """Of one of Ansible's programs, about a file of the user's."""
    environment = environment_without_secrets() | _environment(folder) | {"ANSIBLE_NOCOLOR": "1"} | variables
    done = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    if done.returncode:
        said = done.stderr.replace(f"{folder}/{subject.name}", str(subject)).strip()
        raise BadInput(f"Ansible cannot read {subject}: {said[:800]}")
    return done.stdout


def read_inventory(path: Path, text: str, kind: str) -> str:
    """As JSON, with the group_vars and host_vars beside it. Only that kind is read, so no script or plugin runs."""
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder, path.name)).write_text(text, encoding="utf-8")
        only = {"ENABLED": kind, "ANY_UNPARSED_IS_FAILED": "1"}
        variables = {f"ANSIBLE_INVENTORY_{name}": value for name, value in only.items()}
        beside = f"--playbook-dir={path.absolute().parent}"
        extensions = {"ANSIBLE_YAML_FILENAME_EXT": f".yml,.yaml,.json,{path.suffix or '.yml'}"}
        return _ask(path, folder, "ansible-inventory", "--list", "-i", str(copy), beside, **variables | extensions)


def check_playbook(path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        (hosts := Path(folder, "inventory")).write_text("[fleet]\nhost\n")
        if "hosts (1)" not in _ask(path, folder, "ansible-playbook", "--list-hosts", "-i", str(hosts), str(path)):
            raise BadInput(f"{path} has no play for the fleet's hosts; give one `hosts: all`")


def _complaint(event: dict[str, Any]) -> str:
    result = event.get("res") or {}
    said = next((text for key in ("stderr", "stdout", "msg") if (text := str(result.get(key) or "").strip())), "")
    if said.startswith("Shared connection"):  # ssh's own farewell after a raw command
        said = str(result.get("stdout")).strip()
    return f"{event.get('task')}: {said[-600:]}"


def run_playbook(
    target: Target,
    variables: dict[str, Any],
    on_task: Callable[[str], None],
    cancelled: threading.Event,
    playbook: Path = assets.PLAYBOOKS / "host.yml",
) -> None:
    import ansible_runner

    failures: list[HostError] = []

    def on_event(event: dict[str, Any]) -> bool:
        if event.get("event") == "runner_on_start":
            on_task(event["event_data"]["task"])
        elif event.get("event") in ("runner_on_failed", "runner_on_unreachable"):
            kind = HostError if event["event"] == "runner_on_failed" else Unreachable
            failures.append(kind(f"Ansible failed at {_complaint(event['event_data'])}"))
        return False  # keep no artefact

    # In /tmp because a socket's path may have only about 100 bytes.
    with tempfile.TemporaryDirectory(prefix="fleet-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        if shared := target.socket and Path(folder, "shared"):
            shared.symlink_to(str(target.socket))
        known_hosts = shutil.copyfile(target.pin, Path(folder, "known_hosts"))
        host = connection_variables(target, known_hosts, shared, ControlMaster="auto", ControlPersist="5s")
        environment = dict.fromkeys(secret_names(), "") | _environment(folder)
        environment |= {"ANSIBLE_HOST_KEY_CHECKING": "True", "ANSIBLE_SSH_CONTROL_PATH_DIR": folder}
        run = ansible_runner.run(
            private_data_dir=folder,
            playbook=str(playbook),
            inventory={"fleet": {"hosts": {"host": host}}},
            extravars=variables,
            envvars={name: value for name, value in environment.items() if value or not name.startswith("ANSIBLE_")},
            settings={"pexpect_timeout": 0.5},
            timeout=_LIMIT_SECONDS,
            event_handler=on_event,
            cancel_callback=cancelled.is_set,
            suppress_env_files=True,
            quiet=True,
        )
        if run.status == "canceled":
            raise Cancelled
        if run.status != "successful":
            with run.stdout as output:
                ending = f"Ansible failed at {run.status}: {output.read()[-600:].strip()}"
            raise failures[-1] if failures else HostError(ending)
