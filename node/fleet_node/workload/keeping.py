"""The files that a program must not lose. Each is mirrored when it appears or changes, and never when it goes."""

import contextlib
import glob
import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from fleet_node.contract.files import write_atomically
from fleet_node.contract.program import MOST_KEPT_BYTES, MOST_KEPT_FILES, kept_name, kept_path


def matches(work: Path, pattern: str) -> Iterator[tuple[str, Path]]:
    """Each as the user would write it, and where it is."""
    start = next((start for start in ("~/", "/") if pattern.startswith(start)), "")
    root = work / Path(start).expanduser()
    for found in glob.iglob(pattern.removeprefix(start), root_dir=root, recursive=True, include_hidden=True):  # noqa: PTH207
        yield start + found, root / found


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


def place(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, data)


class Keeping:
    def __init__(self, mirror: Path, work: Path, patterns: Sequence[str]) -> None:
        self._mirror, self._work, self._patterns = mirror, work, patterns
        self._seen: dict[str, tuple[int, int, int]] = {}
        held = {path.relative_to(mirror).as_posix(): path for path in mirror.rglob("*") if path.is_file()}
        self._held = {name: (path.stat().st_size, _digest(path.read_bytes())) for name, path in held.items()}
        self.left_out: str | None = None

    @property
    def digest(self) -> str | None:
        return _digest(repr(sorted(self._held.items())).encode()) if self._held else None

    def _files(self) -> Iterator[tuple[str, Path]]:
        for written, path in (found for pattern in self._patterns for found in matches(self._work, pattern)):
            for file in path.rglob("*") if path.is_dir() else [path]:
                if file.is_file():
                    yield kept_name(f"{written}/{file.relative_to(path)}"), file

    def mirror(self) -> None:
        with contextlib.suppress(OSError):  # the program may be deleting a folder just now
            for name, file in self._files():
                with contextlib.suppress(OSError):
                    self._mirror_one(name, file, file.stat())

    def _mirror_one(self, name: str, file: Path, about: os.stat_result) -> None:
        # An empty file is one that is about to be written.
        if not about.st_size or self._seen.get(name) == (version := (about.st_ino, about.st_size, about.st_ctime_ns)):
            return
        others = [size for other, (size, _) in self._held.items() if other != name]
        if len(others) >= MOST_KEPT_FILES or sum(others) + about.st_size > MOST_KEPT_BYTES:
            self.left_out = f"{kept_path(name)[:200]} is not kept: the limit is {MOST_KEPT_FILES} files and 64 MiB"
            return
        if data := file.read_bytes():
            if self._held.get(name) != (held := (len(data), _digest(data))):
                # By way of the folder above, so that a copy home never meets a draft.
                place(draft := self._mirror.with_suffix(".draft"), data)
                (self._mirror / name).parent.mkdir(parents=True, exist_ok=True)
                draft.replace(self._mirror / name)
            self._held[name], self._seen[name] = held, version

    def put_back(self, over_others: bool) -> None:
        for name in self._held:
            path = self._work / Path(kept_path(name)).expanduser()
            if over_others or not path.exists() or not path.stat().st_size:
                place(path, (self._mirror / name).read_bytes())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
