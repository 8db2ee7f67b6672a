"""What the two runtimes share. A runtime keeps a Python process alive and knows nothing of training."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

STOP_SECONDS = 120


@dataclass(frozen=True)
class Process:
    folder: str
    """Under the host's root. It names the process, is its working folder, and is passed as its last argument."""
    arguments: tuple[str, ...]
    """For the environment's Python."""
    variables: Mapping[str, str]
    reads: Mapping[str, str]
    """Variables whose values are folders under the host's root, which the process only reads."""
    gpu: str | None


class Runtime(Protocol):
    @property
    def owner(self) -> int | None:
        """The user id that must own a process's folder, where that is not the user who logs in."""

    def start(self, process: Process, environment: str) -> None:
        """`environment` is an installed environment's folder, or an image."""

    def is_running(self, folder: str) -> bool: ...

    def stop(self, folder: str) -> None:
        """Returns only once the process is seen to be gone. Safe to repeat."""

    def logs(self, folder: str, lines: int, follow: bool) -> Iterator[bytes]: ...
