"""The link to a host that takes one SSH connection at a time and forwards no port.

OpenSSH holds that connection, and the watcher, every command and Ansible open sessions on it through a socket. It
outlives whichever of them made it, and ends after a minute without a session.
"""

import re
import subprocess
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from fleet.environment import environment_without_secrets
from fleet.errors import HostError, LoginRefused, TurnedAway, Unreachable
from fleet.hosts.link import Link, Login, Pipe, Shell
from fleet.hosts.local import Child
from fleet.hosts.ssh_target import ONLY_SHARED, SSH_ROOT, Target, as_options

_SSH_FAILED = 255


class GatewayLink(Link):
    root = SSH_ROOT

    def __init__(self, target: Target, seconds: float) -> None:
        assert target.socket
        self.target, self._socket, self._seconds = target, target.socket, seconds
        self._children: weakref.WeakSet[Child] = weakref.WeakSet()
        self._closed = False
        with FileLock(self._socket.with_suffix(".lock")):
            if self._ssh("-O", "check")[0]:
                self._connect()

    def _command(self, *words: str) -> list[str]:
        """It runs in the socket's folder, because a socket's path may have only about 100 bytes."""
        pin = Path("..", self.target.pins.name, self.target.pin.name)
        return self.target.openssh_command(pin, [*words, "-S", self._socket.name])

    def _ssh(self, *words: str) -> tuple[int, str]:
        with tempfile.TemporaryFile() as said:  # a pipe would stay open for as long as the connection
            try:
                status = subprocess.run(
                    self._command(*words),
                    stdin=subprocess.DEVNULL,
                    stdout=said,
                    stderr=said,
                    cwd=self._socket.parent,
                    env=environment_without_secrets(),
                    timeout=self._seconds + 30,
                    check=False,
                ).returncode
            except subprocess.TimeoutExpired:
                return _SSH_FAILED, "it did not answer in time"
            said.seek(0)
            return status, said.read().decode(errors="replace").strip()

    def _connect(self) -> None:
        self._socket.unlink(missing_ok=True)
        self.target.pins.mkdir(mode=0o700, exist_ok=True)
        options = {
            "StrictHostKeyChecking": "accept-new",
            "ControlPersist": "60",
            "ConnectTimeout": f"{self._seconds:.0f}",
        }
        status, said = self._ssh("-M", "-N", "-f", *as_options(options))
        if "Host key verification failed" in said:
            raise LoginRefused(f"its host key has changed; if the machine was rebuilt, delete {self.target.pin}")
        if status and "Permission denied" in said:
            raise LoginRefused("its gateway refused the SSH key")
        if status and re.search(r"Connection (closed|reset) by", said):
            raise TurnedAway("its gateway hung up; it takes one connection at a time, so close any ssh of your own")
        if status:
            raise Unreachable(f"cannot reach {self.target.known_as}: {said[-300:]}")

    def _shell(self) -> Shell:
        if self._closed:
            raise Unreachable("the link is closed")
        command = [*self._command("-T", *as_options(ONLY_SHARED)), "sh"]
        self._children.add(child := Child(command, environment_without_secrets(), self._socket.parent))

        def ending() -> tuple[int, bytes]:
            status, complaint = child.ending()
            return -1 if status == _SSH_FAILED else status, complaint

        return Shell(child.socket, ending)

    def dial(self, port: int) -> Pipe:
        raise HostError("its gateway forwards no port")

    def listen(self, handler: Callable[[Pipe], None]) -> int:
        raise HostError("its gateway forwards no port")

    def login(self, command: str | None, with_terminal: bool) -> Login:
        words = self._command("-t" if with_terminal else "-T", *as_options(ONLY_SHARED))
        return Login([*words, *filter(None, [command])], self._socket.parent)

    def close(self) -> None:
        self._closed = True
        for child in list(self._children):
            child.stop()
