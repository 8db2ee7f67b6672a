"""Every fleet's identities and kept files in one file: a tar archive, encrypted with a passphrase in age's format.

It holds `version`, and `FLEET/NODE.pem` and `FLEET/NODE/KEPT-FILE` for each identity.
"""

import io
import re
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pyrage

from fleet.errors import BadInput
from fleet.ops import identities, kept
from fleet.ops.files import write_all
from fleet.store.fleets import Store, every_store
from fleet_node.contract.identity import Identity

_VERSION = b"1\n"
_BEGINNINGS = (b"age-encryption.org/", b"-----BEGIN AGE")
_MOST_BYTES = 2**30
_SHORTEST_PASSPHRASE = 8
_KEY = re.compile(r"([a-z0-9][a-z0-9_-]{0,62})/(node-\d{1,9})\.pem")


@dataclass(frozen=True)
class Entry:
    fleet: str
    name: str
    peer_id: str
    is_new: bool = False


def is_backup(path: Path) -> bool:
    return identities.read_file(path, 64).startswith(_BEGINNINGS)


def target(out: Path | None) -> Path:
    path = out / "fleet-identities.age" if (out := out or Path()).is_dir() else out
    if path.exists():
        raise BadInput(f"{path} exists; move it, or write to another place")
    return path


def write(path: Path, passphrase: str) -> list[Entry]:
    if len(passphrase) < _SHORTEST_PASSPHRASE:
        raise BadInput(f"the passphrase needs at least {_SHORTEST_PASSPHRASE} characters")
    contents, entries, packed = {"version": _VERSION}, [], io.BytesIO()
    for store in every_store():
        for node in store.nodes.all():
            entries.append(Entry(store.name, node.name, node.peer_id))
            contents[f"{store.name}/{node.name}.pem"] = store.identity(node).file_bytes
            for name, file in store.kept_files(node.name).items():
                contents[f"{store.name}/{node.name}/{name}"] = file.read_bytes()
    if not entries:
        raise BadInput("there is no identity to back up; `fleet up` makes one for each node")
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, data in contents.items():
            (entry := tarfile.TarInfo(name)).size, entry.mode = len(data), 0o600
            archive.addfile(entry, io.BytesIO(data))
    if packed.tell() > 0.99 * _MOST_BYTES:
        raise BadInput("with the kept files, the backup would pass its limit of 1 GiB; export each identity by itself")
    write_all({path: pyrage.passphrase.encrypt(packed.getvalue(), passphrase)}, is_private=True)
    return entries


def _open(path: Path, passphrase: str) -> dict[str, bytes]:
    if path.stat().st_size > _MOST_BYTES:
        raise BadInput(f"{path} is larger than the limit of 1 GiB")
    try:
        contents = kept.unpacked(pyrage.passphrase.decrypt(identities.read_file(path, _MOST_BYTES), passphrase))
    except pyrage.DecryptError as error:
        cause = (
            "the passphrase is wrong" if "Decryption failed" in str(error) else f"it is damaged or cut short ({error})"
        )
        raise BadInput(f"{path} cannot be opened: {cause}") from error
    except ValueError as error:
        raise BadInput(f"{path} is not a backup of fleet's: {error}") from error
    if contents.get("version") != _VERSION:
        raise BadInput(f"{path} is not a backup of fleet's, or is from a newer one")
    return contents


def restore(path: Path, passphrase: str) -> list[Entry]:
    """Each goes to a fleet of its old name. What is here already stays as it is."""
    contents = _open(path, passphrase)
    try:
        keys = [(found, Identity.parse(data)) for name, data in contents.items() if (found := _KEY.fullmatch(name))]
    except ValueError as error:
        raise BadInput(f"an identity in {path} cannot be read: {error}") from error
    entries = []
    for found, identity in keys:
        if held := identities.holder_of(identity.peer_id):
            identities.mend_key(store := held[0], node := held[1], identity)
        else:
            (store := Store(found[1])).create()
            node = store.add_identity(identity, found[2])
        prefix, there = f"{found[1]}/{found[2]}/", store.kept_files(node.name)
        own = {name.removeprefix(prefix): data for name, data in contents.items() if name.startswith(prefix)}
        if own:
            kept.put_home(store, node.name, {name: data for name, data in own.items() if name not in there})
            store.nodes.update(node.name, lambda now: now.but(is_workloads=now.is_workloads or not now.runs))
        entries.append(Entry(store.name, node.name, node.peer_id, is_new=not held))
    return entries
