"""Fetches a node's newest checkpoint. The host chooses no file names, and no more bytes are read than were agreed."""

import contextlib
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fleet import assets
from fleet.errors import HostError, Unreachable
from fleet.hosts.link import CHUNK_BYTES, Command, Link, at
from fleet_node.contract import checkpoint, tensors
from fleet_node.contract.checkpoint import Manifest

_MAX_JSON_BYTES = 2**20


@dataclass(frozen=True)
class RemoteCheckpoint:
    manifest: Manifest
    _command: Command

    @property
    def size(self) -> int:
        return sum(digest.size for digest in self.manifest.files.values())

    def copy_to(self, folder: Path, names: Sequence[str], pace: Callable[[int], None]) -> None:
        """`names` are the first of a checkpoint's files. `pace` is told of each chunk, and may wait.

        What has arrived waits beside the folder, so a copy of the same checkpoint goes on where this one broke off.
        """
        (waiting := folder.with_name("partial")).mkdir(exist_ok=True)
        parts = {name: waiting / assets.digest(name, self.manifest.files[name].sha256) for name in names}
        for stale in set(waiting.iterdir()) - set(parts.values()):
            stale.unlink()
        for name, part in parts.items():
            self._fetch(name, part, pace)
        for name, part in parts.items():
            part.rename(folder / name)
        shutil.rmtree(waiting)
        if checkpoint.digests(folder, names) != {name: self.manifest.files[name] for name in names}:
            raise HostError(f"its checkpoint of step {self.manifest.progress.step} does not match its checksums")
        for name in names:
            _check_kind(folder / name)

    def _fetch(self, name: str, part: Path, pace: Callable[[int], None]) -> None:
        with part.open("ab") as file:
            self._command.write(f"{file.tell() + 1}\n".encode())
            while (left := self.manifest.files[name].size - file.tell()) > 0:
                if not (chunk := self._command.read(min(left, CHUNK_BYTES))):
                    raise Unreachable(f"the copy of {name} was cut short")
                pace(file.write(chunk))


def _check_kind(path: Path) -> None:
    try:
        if path.suffix != ".json":
            tensors.read_header(path)
        elif path.stat().st_size > _MAX_JSON_BYTES or not isinstance(json.loads(path.read_bytes()), dict):
            raise ValueError
    except (ValueError, RecursionError):
        raise HostError(f"its {path.name} is not a {path.suffix[1:]} file, and fleet takes no other kind") from None


@contextlib.contextmanager
def newest_checkpoint(link: Link, folder: str, names: Sequence[str]) -> Iterator[RemoteCheckpoint | None]:
    # The files are opened first, so the node may prune them during the copy.
    opened = list(enumerate((checkpoint.MANIFEST, *names), start=3))
    script = f"""
        for newest in {at(folder)}/{checkpoint.PREFIX}*; do :; done
        [ -d "$newest" ] || exit 0
        for path in "$newest" "$newest"/*; do
            [ ! -L "$path" ] || {{ echo "its newest checkpoint has a link, and fleet takes only files" >&2; exit 1; }}
        done
        exec {" ".join(f'{number}<"$newest"/{name}' for number, name in opened)}
        cat <&3
        {"; ".join(f'read -r from || exit 0; tail -c "+$from" <&{number}' for number, _ in opened[1:])}
    """
    with link.open(script) as command:
        if not (line := command.readline(_MAX_JSON_BYTES // 16)):
            command.finish()
            yield None
            return
        try:
            manifest = Manifest.model_validate_json(line)
        except ValueError as error:
            raise HostError("its newest checkpoint has a damaged manifest") from error
        if set(manifest.files) != set(names):
            raise HostError("its newest checkpoint lists other files than a checkpoint has")
        yield RemoteCheckpoint(manifest, command)
