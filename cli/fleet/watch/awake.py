"""Holds off this machine's idle sleep while rentals bill, because a sleeping watcher enforces no limit."""

import shutil
import subprocess
import sys

from fleet.environment import environment_without_secrets

# Each holds for as long as its `cat` runs, and that ends with the watcher's pipe, however the watcher ends.
_ON_MACOS = ["caffeinate", "-i", "cat"]
_ON_LINUX = ["systemd-inhibit", "--what=idle:sleep", "--who=fleet", "--why=Rented GPUs are billing", "cat"]


class Awake:
    def __init__(self) -> None:
        self._holder: subprocess.Popen[bytes] | None = None

    def hold(self, is_needed: bool) -> None:
        command = _ON_MACOS if sys.platform == "darwin" else _ON_LINUX
        if is_needed and self._holder is None and shutil.which(command[0]):
            self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment_without_secrets())
        elif not is_needed and self._holder:
            self._holder.communicate()
            self._holder = None
