"""The sandbox from outside: `with cell() as inside` gives a new confined process to ask things of."""

import contextlib
import queue
import socket
import subprocess
import sys
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fleet_node.sandbox import plain
from fleet_node.sandbox.channel import Channel, Failed

CPU_SECONDS = 6
_PATIENCE = 5
"""Limits count CPU time, so that a busy host scores as an idle one. This many times as long may pass on the clock."""
_START_SECONDS = 120
_START = "import sys; sys.path.append(sys.argv.pop()); from fleet_node.sandbox.zygote import main; main()"


class NoIsolation(OSError):
    """An OSError, because another host may do."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"this task runs code that a model wrote, and that cannot be isolated here: {reason}")


def _end(control: socket.socket, process: subprocess.Popen[bytes]) -> None:
    control.close()
    process.wait()


class _Zygote:
    def __init__(self) -> None:
        if sys.platform != "linux":
            raise NoIsolation("it needs Linux")
        self.control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-SsPB", "-X", "utf8", "-c", _START, str(Path(__file__).parents[2])],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PYTHONHASHSEED": "0"},  # every node must find the same order in a set
                cwd="/",
                start_new_session=True,
            )
        weakref.finalize(self, _end, self.control, self.process)
        if (said := self.control.recv(1024)) != b"\n":
            raise NoIsolation(said.decode() or "its Python does not start")


_idle: queue.SimpleQueue[_Zygote] = queue.SimpleQueue()


class Cell:
    """Its methods raise `Failed`."""

    def __init__(self, channel: Channel, seconds: float) -> None:
        self._channel, self._seconds_left = channel, seconds

    def evaluate(self, source: str, expressions: Sequence[str], given: Mapping[str, Any] | None = None) -> list[Any]:
        """Load `source`, without its own asserts and prints, and return plain values. Names last between calls."""
        packed = {name: plain.pack(value) for name, value in (given or {}).items()}
        return self._ask({"source": source, "expressions": expressions, "given": packed}, len(expressions))

    def run(self, source: str, given: str) -> str:
        """What the program prints for this input."""
        return str(self._ask({"source": source, "input": given}, 1)[0])

    def _ask(self, request: dict[str, Any], count: int) -> list[Any]:
        deadline = time.monotonic() + self._seconds_left
        reply = self._channel.ask(request, deadline)
        self._seconds_left = deadline - time.monotonic()  # the time between calls is not the code's
        if not isinstance(reply, list) or len(reply) != count:
            raise Failed
        try:
            return [plain.unpack(value) for value in reply]
        except ValueError as error:
            raise Failed from error


def _living_zygote() -> _Zygote:
    with contextlib.suppress(queue.Empty):
        while (zygote := _idle.get_nowait()).process.poll() is not None:
            pass
        return zygote
    return _Zygote()


@contextlib.contextmanager
def cell(cpu_seconds: int | None = None) -> Iterator[Cell]:
    zygote, seconds = _living_zygote(), cpu_seconds or CPU_SECONDS
    with contextlib.closing(Channel()) as channel:
        socket.send_fds(zygote.control, [b"%d" % seconds], [channel.theirs.fileno()])
        channel.theirs.close()
        try:
            try:
                refusal = channel.hear(time.monotonic() + _START_SECONDS)
            except Failed:
                refusal = "a confined process does not start"
            if refusal:
                raise NoIsolation(refusal)
            yield Cell(channel, _PATIENCE * seconds)
        finally:
            with contextlib.suppress(OSError):
                zygote.control.send(b"0")
                _idle.put(zygote)


def require_isolation() -> None:
    with cell():
        pass
