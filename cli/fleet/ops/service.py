"""Has the user's service manager keep a fleet's watcher running, also after a reboot."""

import os
import plistlib
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from fleet.environment import environment_without_secrets
from fleet.errors import BadInput, FleetError
from fleet.ops import accounts, watcher
from fleet.store.fleets import Store
from fleet.store.paths import home_variable
from fleet_node.contract.files import write_atomically

_KEEP_SECONDS = 5
_PASSED_ON = ("PATH", "SSH_AUTH_SOCK", "XDG_STATE_HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME")
PROGRAM_VARIABLE = "FLEET_PROGRAM"
"""Set by an installation whose Python changes with each release, to a command that does not."""


def keep(store: Store, say: Callable[[str], None]) -> NoReturn:
    """What the service runs. It is not the watcher itself, because each `up` replaces that with its own."""
    last_problem = None
    while True:
        try:
            if not watcher.is_alive(store) and watcher.revive(store):
                say(watcher.REVIVED)
        except BadInput as error:  # after any other error, the service starts again, and with the newest release
            if str(error) != last_problem:
                say(last_problem := str(error))
        time.sleep(_KEEP_SECONDS)


def _command(store: Store) -> list[str]:
    program = [program] if (program := os.environ.get(PROGRAM_VARIABLE)) else [sys.executable, "-P", "-m", "fleet"]
    return [*program, "watch", "--keep", "--name", store.name]


def _variables() -> dict[str, str]:
    return {name: os.environ[name] for name in _PASSED_ON if name in os.environ} | home_variable()


def _manage(*command: str, may_fail: bool = False) -> None:
    if not shutil.which(command[0]):
        raise FleetError(f"this machine has no {command[0]}; have its own service manager run `fleet watch --keep`")
    done = subprocess.run(command, capture_output=True, text=True, env=environment_without_secrets(), check=False)
    if done.returncode and not may_fail:
        raise FleetError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")


class _Systemd:
    def __init__(self, name: str) -> None:
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        self._name, self.file = name, config / f"systemd/user/fleet-{name}.service"

    def describe(self, command: list[str], variables: dict[str, str]) -> bytes:
        def quoted(word: str) -> str:
            return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("%", "%%") + '"'

        lines = [
            *("[Unit]", f"Description=The watcher of fleet {self._name}", "StartLimitIntervalSec=0", "", "[Service]"),
            f"ExecStart={' '.join(map(quoted, command))}",
            *(f"Environment={quoted(f'{name}={value}')}" for name, value in variables.items()),
            *("WorkingDirectory=/", "Restart=always", f"RestartSec={_KEEP_SECONDS}"),
            *("KillMode=process", "", "[Install]", "WantedBy=default.target", ""),  # the watcher outlives the service
        ]
        return "\n".join(lines).encode()

    def start(self) -> None:
        for words in (["daemon-reload"], ["enable", self.file.name], ["restart", self.file.name]):
            _manage("systemctl", "--user", *words)

    def stop(self) -> None:
        _manage("systemctl", "--user", "disable", "--now", self.file.name)


class _Launchd:
    def __init__(self, name: str) -> None:
        self.file = Path.home() / f"Library/LaunchAgents/swarm-fleet.{name}.plist"

    def describe(self, command: list[str], variables: dict[str, str]) -> bytes:
        switches = dict.fromkeys(["RunAtLoad", "KeepAlive", "AbandonProcessGroup"], True)
        job = {"Label": self.file.stem, "ProgramArguments": command, "EnvironmentVariables": variables}
        return plistlib.dumps(job | switches)

    def start(self) -> None:
        self.stop()
        _manage("launchctl", "bootstrap", f"gui/{os.getuid()}", str(self.file))

    def stop(self) -> None:
        _manage("launchctl", "bootout", f"gui/{os.getuid()}/{self.file.stem}", may_fail=True)


def _manager(store: Store) -> _Systemd | _Launchd:
    return (_Launchd if sys.platform == "darwin" else _Systemd)(store.name)


def install(store: Store) -> Path:
    fleet = store.find()
    for name in {*(fleet.settings.named_markets if fleet else ()), *(one.offer.provider for one in store.rentals())}:
        if not accounts.is_stored(name):
            raise BadInput(f"a service does not get this shell's API key; store it with `fleet login {name}` first")
    manager = _manager(store)
    manager.file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(manager.file, manager.describe(_command(store), _variables()))
    try:
        manager.start()
    except FleetError:
        manager.file.unlink()
        raise
    return manager.file


def uninstall(store: Store) -> Path:
    if not (manager := _manager(store)).file.exists():
        raise BadInput(f"fleet {store.name} has no service: there is no {manager.file}")
    manager.stop()
    manager.file.unlink()
    return manager.file
