"""The link to this machine."""

import contextlib
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

import uv

from fleet.environment import environment_without_secrets
from fleet.errors import Unreachable
from fleet.hosts.link import Link, Login, Pipe, Shell, hang_up, serve


class Child:
    """A process whose standard input and output are one socket."""

    def __init__(self, command: Sequence[str], environment: dict[str, str], folder: Path | None = None) -> None:
        self.socket, theirs = socket.socketpair()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - closed with this object
        weakref.finalize(self, self._errors.close)
        with theirs:
            end = theirs.fileno()
            self._process = subprocess.Popen(
                command, stdin=end, stdout=end, stderr=self._errors, env=environment, cwd=folder, process_group=0
            )
        threading.Thread(target=self._process.wait, daemon=True).start()

    def ending(self) -> tuple[int, bytes]:
        status = self._process.wait()
        self._errors.seek(0)
        return status, self._errors.read()

    def stop(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGTERM)
        hang_up(self.socket)


class LocalLink(Link):
    def __init__(self, root: Path) -> None:
        self.root = shlex.quote(str(root))
        self._children: weakref.WeakSet[Child] = weakref.WeakSet()
        self._listeners: list[socket.socket] = []
        self._closed = False
        # The Python and the uv that fleet runs on serve its local nodes too.
        search = f"{os.environ.get('PATH', os.defpath)}{os.pathsep}{Path(sys.executable).resolve().parent}"
        self._environment = environment_without_secrets() | {"PATH": search, "FLEET_UV": uv.find_uv_bin()}

    def _shell(self) -> Shell:
        if self._closed:
            raise Unreachable("the link is closed")
        child = Child(["sh"], self._environment)
        self._children.add(child)
        return Shell(child.socket, child.ending)

    def dial(self, port: int) -> Pipe:
        try:
            return socket.create_connection(("127.0.0.1", port), timeout=10)
        except OSError as error:
            raise Unreachable(f"nothing listens on port {port}") from error

    def listen(self, handler: Callable[[Pipe], None]) -> int:
        self._listeners.append(listener := socket.create_server(("127.0.0.1", 0)))
        serve(listener, handler)
        return int(listener.getsockname()[1])

    def login(self, command: str | None, with_terminal: bool) -> Login:
        return Login([os.environ.get("SHELL", "sh"), *(["-c", command] if command else [])])

    def close(self) -> None:
        self._closed = True
        for child in list(self._children):
            child.stop()
        for listener in self._listeners:
            hang_up(listener)
