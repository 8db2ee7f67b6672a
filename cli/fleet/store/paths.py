"""Where things are kept: by XDG, or all under FLEET_HOME. Nothing that matters is in a cache folder."""

import os
import re
from pathlib import Path

import platformdirs

from fleet.errors import BadInput


def _private(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _home() -> Path | None:
    return Path(home).expanduser().absolute() if (home := os.environ.get("FLEET_HOME")) else None


def home_variable() -> dict[str, str]:
    """For a process that starts in another folder, where a relative FLEET_HOME would mean another place."""
    return {"FLEET_HOME": str(home)} if (home := _home()) else {}


def state_folder() -> Path:
    return _private(_home() or platformdirs.user_state_path("fleet"))


def data_folder() -> Path:
    return _private(_home() or platformdirs.user_data_path("fleet"))


def keys_folder() -> Path:
    return _private((_home() or platformdirs.user_config_path("fleet")) / "keys")


class FleetPaths:
    def __init__(self, name: str) -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,62}", name):
            raise BadInput(f"--name {name!r}: use up to 63 lower-case letters, digits, - and _")
        self.name = name
        self._state, self._data = state_folder(), data_folder()
        self.host_keys = self._state / "host-keys"
        self.local_host = self._data / "host"
        self.tasks = self._data / "tasks"

    def runtime_file(self, suffix: str) -> Path:
        return _private(self._state / "run") / f"{self.name}.{suffix}"

    def rental_key(self, intent: str) -> Path:
        return _private(self._state / "rentals") / f"{intent}.key"

    def rental_socket(self, intent: str) -> Path:
        return self.rental_key(intent).with_suffix(".ssh")

    def forget_rental(self, intent: str) -> None:
        for path in self.rental_key(intent).parent.glob(f"{intent}.*"):
            path.unlink(missing_ok=True)

    def identity(self, node: str) -> Path:
        return _private(self._data / "fleets" / self.name / "identities") / f"{node}.key"

    def last_log(self, node: str) -> Path:
        return _private(self._data / "fleets" / self.name / "logs") / f"{node}.log"

    def kept(self, node: str) -> Path:
        return self.scratch("kept") / node

    def scratch(self, purpose: str) -> Path:
        return _private(self._data / "fleets" / self.name / purpose)

    def checkpoints(self, run_id: str) -> Path:
        return self._data / "fleets" / self.name / "runs" / run_id
