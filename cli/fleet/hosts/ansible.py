"""Runs the playbook on one host, with the address, key and pinned host key that the link uses."""

import os
import shlex
import shutil
import sysconfig
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ansible_runner

from fleet import assets
from fleet.config import secret_names
from fleet.errors import Cancelled, HostError, Unreachable
from fleet.hosts.ssh_target import ONLY_SHARED, Target, as_options

_LIMIT_SECONDS = 45 * 60


def _ssh_arguments(target: Target, folder: Path) -> str:
    sharing = {"ControlMaster": "auto", "ControlPersist": "5s"}
    if target.socket:
        (folder / "shared").symlink_to(target.socket)
        sharing = ONLY_SHARED | {"ControlPath": f"{folder}/shared"}
    known_hosts = shutil.copyfile(target.pin, folder / "known_hosts")
    return shlex.join([*as_options(sharing), *target.openssh_arguments(known_hosts)])


def _complaint(event: dict[str, Any]) -> str:
    result = event.get("res") or {}
    said = next((text for key in ("stderr", "stdout", "msg") if (text := str(result.get(key) or "").strip())), "")
    if said.startswith("Shared connection"):  # ssh's own farewell after a raw command
        said = str(result.get("stdout")).strip()
    return f"{event.get('task')}: {said[-600:]}"


def run_playbook(
    target: Target, variables: dict[str, Any], on_task: Callable[[str], None], cancelled: threading.Event
) -> None:
    failures: list[HostError] = []

    def on_event(event: dict[str, Any]) -> bool:
        if event.get("event") == "runner_on_start":
            on_task(event["event_data"]["task"])
        elif event.get("event") in ("runner_on_failed", "runner_on_unreachable"):
            kind = HostError if event["event"] == "runner_on_failed" else Unreachable
            failures.append(kind(f"Ansible failed at {_complaint(event['event_data'])}"))
        return False  # keep no artefact

    host = {"ansible_host": target.address.host, "ansible_port": target.port, "ansible_user": target.option("user")}
    # In /tmp because a socket's path may have only about 100 bytes.
    with tempfile.TemporaryDirectory(prefix="fleet-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        environment = dict.fromkeys(secret_names(), "") | {
            "PATH": f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "LC_ALL": "C.UTF-8",
            "ANSIBLE_CONFIG": str(assets.PLAYBOOKS / "ansible.cfg"),
            "ANSIBLE_HOME": folder,
            "ANSIBLE_HOST_KEY_CHECKING": "True",
            "ANSIBLE_SSH_ARGS": _ssh_arguments(target, Path(folder)),
            "ANSIBLE_SSH_CONTROL_PATH_DIR": folder,
        }
        run = ansible_runner.run(
            private_data_dir=folder,
            playbook=str(assets.PLAYBOOKS / "host.yml"),
            inventory={"all": {"hosts": {"host": host}}},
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
