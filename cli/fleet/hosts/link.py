"""A way to run shell scripts on a host and to carry connections to it. Whatever comes back is bounded."""

import contextlib
import io
import shlex
import socket
import tarfile
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

from fleet.errors import HostError, Unreachable

_MARKER = b"fleet-output-begins\n"
_MAX_BANNER_BYTES = 256 * 1024
MAX_OUTPUT_BYTES = 4 * 2**20
CHUNK_BYTES = 64 * 1024
_MAX_LINE_BYTES = 16 * 1024


class Pipe(Protocol):
    """What a socket and an SSH channel have in common."""

    def recv(self, size: int, /) -> bytes: ...
    def sendall(self, data: bytes, /) -> None: ...
    def settimeout(self, seconds: float | None, /) -> None: ...
    def shutdown(self, how: int, /) -> None: ...
    def close(self) -> None: ...


@dataclass(frozen=True)
class Shell:
    pipe: Pipe
    ending: Callable[[], tuple[int, bytes]]
    """The exit status and what was written to standard error."""


@dataclass(frozen=True)
class Login:
    words: list[str]
    folder: Path | None = None


def splice(one: Pipe, other: Pipe) -> None:
    """Carry bytes both ways until both sides have finished."""

    def carry(source: Pipe, sink: Pipe) -> None:
        with contextlib.suppress(OSError, EOFError):
            source.settimeout(None)
            while data := source.recv(CHUNK_BYTES):
                sink.sendall(data)
        with contextlib.suppress(OSError, EOFError):
            sink.shutdown(socket.SHUT_WR)

    back = threading.Thread(target=carry, args=(other, one), daemon=True)
    back.start()
    carry(one, other)
    back.join()
    for pipe in (one, other):
        with contextlib.suppress(OSError, EOFError):
            pipe.close()


def serve(listener: socket.socket, handler: Callable[[Pipe], None]) -> None:
    """Hand each connection to `handler` in a thread of its own, until the listener is shut down."""

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=handler, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


def hang_up(end: socket.socket) -> None:
    """Closing alone does not wake a thread that is blocked on the socket."""
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()


class Command(io.RawIOBase):
    """A running script: its output to read and its input to write."""

    def __init__(self, shell: Shell, seconds: float | None, silence: float | None) -> None:
        self.pipe = shell.pipe
        self._shell, self._silence = shell, silence
        self._deadline = None if seconds is None else time.monotonic() + seconds

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._waiting():
            data = self.pipe.recv(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def write(self, data: Any) -> int:
        with self._waiting():
            self.pipe.sendall(bytes(data))
        return len(data)

    def exit_code(self) -> int:
        """Once the output has ended."""
        if (status := self._shell.ending()[0]) < 0:
            raise Unreachable("the connection was lost")
        return status

    def finish(self) -> bytes:
        """End the input and return the rest of the output. Raises if the script failed."""
        with contextlib.suppress(OSError, EOFError):
            self.pipe.shutdown(socket.SHUT_WR)
        output = bytearray()
        while chunk := self.read(CHUNK_BYTES):
            output += chunk
            if len(output) > MAX_OUTPUT_BYTES:
                raise HostError("it answered with more than 4 MiB of text")
        status, complaint = self._shell.ending()
        if status < 0:
            raise Unreachable("the connection was lost")
        if status:
            said = (complaint or output)[-600:].decode(errors="replace").strip()
            raise HostError(said or f"a command ended with status {status}")
        return bytes(output)

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        left = None if self._deadline is None else max(0.001, self._deadline - time.monotonic())
        try:
            self.pipe.settimeout(min(filter(None, (left, self._silence)), default=None))
            if left == 0.001:
                raise TimeoutError
            yield
        except TimeoutError as error:
            raise Unreachable("it did not answer in time") from error
        except (OSError, EOFError) as error:
            raise Unreachable(f"the connection was lost: {error}") from error


class Link(ABC):
    """Scripts find fleet's folder on the host in `$root`."""

    root: str
    """That folder, as a shell word."""
    hostname = "localhost"

    @abstractmethod
    def _shell(self) -> Shell:
        """A POSIX shell that reads its commands from the pipe."""

    @abstractmethod
    def dial(self, port: int) -> Pipe:
        """Connect to a loopback port of the host."""

    @abstractmethod
    def listen(self, handler: Callable[[Pipe], None]) -> int:
        """Open a loopback port on the host whose connections arrive here, for as long as the link lasts."""

    @abstractmethod
    def login(self, command: str | None, with_terminal: bool) -> Login:
        """How to run a command in the user's login shell there, or that shell itself, on this process's own input."""

    @abstractmethod
    def close(self) -> None:
        """May be called from another thread, to interrupt whatever is in progress."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextlib.contextmanager
    def open(self, script: str, seconds: float | None = None, silence: float | None = 120) -> Iterator[Command]:
        """Start a script that may take `seconds` in all and stay quiet for `silence` at a time."""
        command = Command(self._shell(), seconds, silence)
        try:
            # The login shell sees only `sh`, and the marker ends its banner. Input may follow once the marker is back.
            quoted = shlex.quote(f"set -eu; root={self.root}\n{script}")
            command.write(f"{{ echo {_MARKER.decode().strip()}; exec sh -c {quoted}; }}\n".encode())
            banner = b""
            while not banner.endswith(_MARKER):
                if not (byte := command.read(1)) or len(banner) > _MAX_BANNER_BYTES:
                    command.finish()
                    raise HostError(f"its shell runs no commands; it said {banner[-200:].decode(errors='replace')!r}")
                banner += byte
            yield command
        finally:
            with contextlib.suppress(OSError, EOFError):
                command.pipe.close()

    def run(self, script: str, seconds: float = 60) -> str:
        with self.open(script, seconds, silence=None) as command:
            return command.finish().decode(errors="replace")

    def has(self, folder: str) -> bool:
        return bool(self.run(f"if [ -d {at(folder)} ]; then echo yes; fi"))

    def write(self, path: str, data: bytes, mode: int = 0o644) -> None:
        """Replace one file under the root."""
        target, draft = at(path), at(f"{path}.new")
        script = f"set -C; rm -f {draft}; cat >{draft}; [ $(wc -c <{draft}) = {len(data)} ]; chmod {mode:o} {draft}"
        with self.open(f"{script}; mv {draft} {target}", seconds=60) as command:
            with contextlib.suppress(Unreachable):  # if the script has failed, `finish` says why
                command.write(data)
            command.finish()

    def put(self, folder: str, files: Mapping[str, Path | bytes], owner: int | None = None) -> None:
        """Make a new folder under the root. It appears whole or not at all."""
        script = f"""
            umask 077; mkdir -p "$root"; umask 022
            target={at(folder)}; draft=$target.draft-$$
            trap 'rm -rf "$draft"' EXIT; trap 'exit 1' HUP PIPE TERM
            mkdir -p "$draft"
            tar -xmf - -C "$draft" || {{ cat >/dev/null; exit 1; }}
            cat >/dev/null
            rm "$draft/.whole"
            {f'chown -R {owner} "$draft"' if owner else ""}
            [ -d "$target" ] || mv "$draft" "$target"
        """
        with self.open(script) as command:
            with contextlib.suppress(Unreachable):  # if the script has failed, `finish` says why
                _send_archive(command, {**files, ".whole": b""})
            command.finish()


def at(path: str) -> str:
    """A path under the root, as a shell word."""
    return f'"$root"/{shlex.quote(path)}'


def lines_of(chunks: Iterable[bytes]) -> Iterator[str]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        if len(rest) > _MAX_LINE_BYTES:
            lines, rest = [*lines, rest], b""
        yield from (line.decode(errors="replace").rstrip("\r") for line in lines)
    if rest:
        yield rest.decode(errors="replace")


def _send_archive(command: Command, files: Mapping[str, Path | bytes]) -> None:
    with tarfile.open(fileobj=command, mode="w|", bufsize=CHUNK_BYTES) as archive:
        for name, source in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(source) if isinstance(source, bytes) else source.stat().st_size
            is_program = isinstance(source, Path) and source.stat().st_mode & 0o100
            entry.mode = 0o600 if name.endswith(".key") else 0o755 if is_program else 0o644
            with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as content:
                archive.addfile(entry, content)
