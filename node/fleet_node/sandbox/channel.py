"""Lines of JSON to and from a process that may hang, flood or die."""

import json
import socket
import time
from typing import Any

_MOST_BYTES = 4 * 2**20


class Failed(Exception):
    """The code raised, ended, broke a limit or answered out of turn."""


class Channel:
    def __init__(self) -> None:
        self._ours, self.theirs = socket.socketpair()

    def close(self) -> None:
        self._ours.close()
        self.theirs.close()

    def ask(self, request: Any, deadline: float) -> Any:
        try:
            self._wait_until(deadline)
            self._ours.sendall(json.dumps(request).encode() + b"\n")
        except OSError as error:
            raise Failed from error
        return self.hear(deadline)

    def hear(self, deadline: float) -> Any:
        line = bytearray()
        try:
            while not line.endswith(b"\n"):
                self._wait_until(deadline)
                if not (chunk := self._ours.recv(65536)) or len(line) > _MOST_BYTES:
                    raise Failed
                line += chunk
            return json.loads(line)
        except (OSError, ValueError, RecursionError) as error:
            raise Failed from error

    def _wait_until(self, deadline: float) -> None:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._ours.settimeout(left)
