"""A command on a terminal of its own, and the end of everything that it has started."""

import codecs
import contextlib
import ctypes
import os
import select
import shutil
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import psutil
from ptyprocess import PtyProcess

from fleet_node.contract.files import write_atomically

MARK = "FLEET_FOLDER"
"""In the environment of all that a copy starts, so that it is found even after the runner was killed."""
GRACE_SECONDS = 20
_NOTED = "offspring"
_SET_CHILD_SUBREAPER = 36


class Terminal:
    def __init__(self, command: str, folder: Path, environment: Mapping[str, str]) -> None:
        shell = [shutil.which("bash") or "sh", "-e", "-c", command]
        # Without echo, an answer that is a secret stays out of the log.
        self._process = PtyProcess.spawn(shell, cwd=folder, env=environment, echo=False, dimensions=(50, 200))
        self._process.delayafterclose = 0
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self.pid: int = self._process.pid
        os.set_blocking(self._process.fd, False)

    def read(self, seconds: float) -> str:
        if select.select([self._process.fd], [], [], seconds)[0]:
            with contextlib.suppress(OSError):
                return self._decode(os.read(self._process.fd, 65536))
            time.sleep(seconds)  # nothing holds the terminal any more
        return ""

    def type(self, line: str) -> None:
        with contextlib.suppress(OSError):
            os.write(self._process.fd, f"{line}\n".encode())

    def exit_code(self) -> int | None:
        """Negative for a signal."""
        if self._process.isalive():
            return None
        return int(-self._process.signalstatus if self._process.signalstatus else self._process.exitstatus)

    def close(self) -> None:
        self._process.close(force=True)


def adopt_orphans() -> None:
    """So that a daemon which has left its parent and cleared its environment is still found."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def reap_orphans(but: int | None) -> None:
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error, ChildProcessError):
            if child.pid != but:
                os.waitpid(child.pid, os.WNOHANG)


def note_offspring(folder: Path) -> None:
    """For the next runner, should this one be killed: the mark does not find a daemon that has cleared it."""
    with contextlib.suppress(psutil.Error, OSError):
        noted = "\n".join(sorted(map(_name, psutil.Process().children(recursive=True))))
        if noted != _noted(folder):
            write_atomically(folder / _NOTED, noted.encode(), durable=False)


def _name(process: psutil.Process) -> str:
    return f"{process.pid} {process.create_time()}"  # an id alone may have been reused


def _noted(folder: Path) -> str:
    return (folder / _NOTED).read_text() if (folder / _NOTED).exists() else ""


def _offspring(folder: Path) -> set[psutil.Process]:
    noted = set(_noted(folder).splitlines())
    found = {
        one
        for one in psutil.process_iter(["environ", "create_time"])
        if (one.info["environ"] or {}).get(MARK) == str(folder) or (one.info["create_time"] and _name(one) in noted)
    }
    alive = set()
    for one in found | set(psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            alive |= {one} if one.status() != psutil.STATUS_ZOMBIE else set()
    return alive


def end_offspring(folder: Path, meanwhile: Callable[[], object]) -> None:
    """First by SIGTERM. One that was started under another user, as by sudo, cannot be ended."""
    began, asked = time.monotonic(), set[psutil.Process]()
    while (alive := _offspring(folder)) and (waited := time.monotonic() - began) < 2 * GRACE_SECONDS:
        for one in alive:
            with contextlib.suppress(psutil.Error):
                if waited > GRACE_SECONDS:
                    one.kill()
                elif one not in asked:
                    one.terminate()
                    one.resume()
        asked |= alive
        meanwhile()
