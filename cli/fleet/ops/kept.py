"""Copies a workload's kept files home. One that the host no longer has stays."""

import io
import tarfile
from collections.abc import Mapping
from pathlib import PurePosixPath

from filelock import FileLock

from fleet.errors import FleetError, HostError
from fleet.hosts.link import CHUNK_BYTES, at
from fleet.model import Node
from fleet.ops.machine import Machine
from fleet.store.fleets import Store
from fleet_node.contract.files import write_atomically
from fleet_node.contract.program import KEPT, MOST_KEPT_BYTES, MOST_KEPT_FILES

_HEADERS_BYTES = 8192 * MOST_KEPT_FILES
_SECONDS = 1800


def put_home(store: Store, node: str, found: Mapping[str, bytes]) -> None:
    folder = store.paths.kept(node)
    try:
        with FileLock(folder.with_suffix(".lock")):
            sizes = {name: path.stat().st_size for name, path in store.kept_files(node).items()}
            sizes |= {name: len(data) for name, data in found.items()}
            if len(sizes) > 2 * MOST_KEPT_FILES or sum(sizes.values()) > 2 * MOST_KEPT_BYTES:
                raise FleetError(f"{folder} is full; delete the files that are no longer needed")
            for name, data in found.items():
                if not (path := folder / name).is_file() or path.read_bytes() != data:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    write_atomically(draft := folder.with_suffix(".draft"), data)
                    draft.replace(path)
    except OSError as error:
        raise FleetError(f"cannot save the kept files of {node} in {folder}: {error.strerror}") from error


def save(machine: Machine, node: Node) -> int:
    """Returns how many bytes came."""
    # One at a time, so that the watcher's older copy cannot land on top of the last one.
    with FileLock(machine.store.paths.kept(node.name).with_suffix(".copying")):
        found = _fetch(machine, node)
        if (machine.store.nodes.get(node.name) or node).generation == node.generation:
            put_home(machine.store, node.name, found)
    return sum(map(len, found.values()))


def _fetch(machine: Machine, node: Node) -> dict[str, bytes]:
    packed, folder = io.BytesIO(), at(f"{machine.folder(node)}/{KEPT}")
    # tar exits with 1 where the runner has replaced a file meanwhile, which leaves what was read whole.
    with machine.link.open(f"[ -d {folder} ] || exit 0; cd {folder}; tar -cf - . || [ $? = 1 ]", _SECONDS) as command:
        while chunk := command.read(CHUNK_BYTES):
            packed.write(chunk)
            if packed.tell() > MOST_KEPT_BYTES + _HEADERS_BYTES:
                raise HostError(f"the kept files of {node.name} pass the limit of 64 MiB")
        command.finish()
    try:
        return unpacked(packed.getvalue())
    except ValueError as error:
        raise HostError(f"the kept files of {node.name} were not taken: {error}") from error


def unpacked(packed: bytes) -> dict[str, bytes]:
    """The plain files of a tar archive. Raises ValueError."""
    found = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(packed or bytes(1024)), mode="r:") as archive:
            for entry in (entry for entry in archive if not entry.isdir()):
                name = PurePosixPath(entry.name)
                if not entry.isreg() or entry.issparse() or name.is_absolute() or ".." in name.parts or not name.parts:
                    raise ValueError(f"{entry.name[:200]!r} is not a plain file within its folder")
                found[str(name)] = packed[entry.offset_data : entry.offset_data + entry.size]
    except tarfile.TarError as error:
        raise ValueError(f"the archive is damaged: {error}") from error
    return found
