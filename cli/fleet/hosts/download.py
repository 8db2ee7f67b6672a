"""Fetches a node's newest checkpoint. The host chooses no file names, and no more bytes are read than were agreed."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fleet.errors import HostError, Unreachable
from fleet.hosts.link import CHUNK_BYTES, Command, Link, at
from fleet_node.contract import checkpoint, files
from fleet_node.contract.checkpoint import Manifest

_MAX_MANIFEST_BYTES = 64 * 1024


@dataclass(frozen=True)
class RemoteCheckpoint:
    manifest: Manifest
    _command: Command

    @property
    def size(self) -> int:
        return sum(digest.size for digest in self.manifest.files.values())

    def copy_to(self, folder: Path, names: Sequence[str], pace: Callable[[int], None]) -> None:
        """`names` are the first of a checkpoint's files. `pace` is told of each chunk, and may wait."""
        for name in names:
            self._command.write(b"next\n")
            left = self.manifest.files[name].size
            with (folder / name).open("wb") as file:
                while left:
                    if not (chunk := self._command.read(min(left, CHUNK_BYTES))):
                        raise Unreachable(f"the copy of {name} was cut short")
                    left -= file.write(chunk)
                    pace(len(chunk))
        if checkpoint.digests(folder, names) != {name: self.manifest.files[name] for name in names}:
            raise HostError(f"its checkpoint of step {self.manifest.progress.step} does not match its checksums")


@contextlib.contextmanager
def newest_checkpoint(link: Link, folder: str) -> Iterator[RemoteCheckpoint | None]:
    # The files are opened first, so the node may prune them during the copy.
    opened = list(enumerate((checkpoint.MANIFEST, *checkpoint.PAYLOAD), start=3))
    script = f"""
        for newest in {at(f"{folder}/{files.CHECKPOINTS}")}/{checkpoint.PREFIX}*; do :; done
        [ -d "$newest" ] || exit 0
        exec {" ".join(f'{number}<"$newest"/{name}' for number, name in opened)}
        cat <&3
        {"; ".join(f"read -r _ || exit 0; cat <&{number}" for number, _ in opened[1:])}
    """
    with link.open(script) as command:
        if not (line := command.readline(_MAX_MANIFEST_BYTES)):
            command.finish()
            yield None
            return
        try:
            manifest = Manifest.model_validate_json(line)
        except ValueError as error:
            raise HostError("its newest checkpoint has a damaged manifest") from error
        if set(manifest.files) != set(checkpoint.PAYLOAD):
            raise HostError("its newest checkpoint lists other files than a checkpoint has")
        yield RemoteCheckpoint(manifest, command)
