"""A program of the user's own, as the controller describes it to the runner on a host."""

from pathlib import PurePosixPath
from typing import Literal

from fleet_node.contract.value import Count, Port, Positive, Value

DESCRIPTION = "program.json"
UPLOADS = "files"
"""These two are in a bundle, which is a folder under BUNDLES in the copy's own."""
BUNDLES = "bundles"
KEPT = "kept"
MOST_KEPT_BYTES, MOST_KEPT_FILES = 64 * 2**20, 1000
_OUTSIDE = {"/": "_root", "~": "_home"}


class Program(Value):
    """Paths are relative to the copy's working folder, unless they begin with / or ~."""

    run: str
    setup: tuple[str, ...] = ()
    env: dict[str, str] = {}
    answers: dict[str, str] = {}
    restart_on: tuple[str, ...] = ()
    progress: str | None = None
    stall_after: float = 600
    clear: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    identity: str | None = None
    numbers: dict[str, str] = {}


class CopySpec(Value):
    """What a NodeSpec is to a training node."""

    version: Literal[1] = 1
    name: str
    generation: Positive
    bundle: str
    setup: str
    """A digest of the commands and files that prepare the working folder."""
    index: Count
    """Among the copies on its host."""
    ports: tuple[Port, ...] = ()
    stall_seconds: float | None = None
    """None where the program declares no progress."""


def kept_name(path: str) -> str:
    """The place of a path among the kept files."""
    first, *rest = PurePosixPath(path).parts
    return "/".join([_OUTSIDE.get(first, first), *rest])


def kept_path(name: str) -> str:
    first, _, rest = name.partition("/")
    return next((str(PurePosixPath(start, rest)) for start, stored in _OUTSIDE.items() if stored == first), name)
