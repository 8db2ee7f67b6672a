"""A workload's description and files, stored at `up`, so that a replacement host gets what the first one got."""

import contextlib
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from fleet import assets
from fleet.errors import BadInput, FleetError
from fleet.model import Bundle
from fleet.store.fleets import Store
from fleet.workload import Workload
from fleet_node.contract.program import DESCRIPTION, UPLOADS

MOST_BYTES, MOST_FILES = 2**30, 20_000
_SKIPPED = {".git", ".env", ".venv", "__pycache__", "fleet.yaml"}
"""Within a folder. Each can still be named by itself."""
_SHORTEST_KEY = 8
_STALE_SECONDS = 24 * 3600


def _within(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - _SKIPPED)
        yield from (path for name in sorted(set(names) - _SKIPPED) if (path := Path(parent, name)).is_file())


def uploads(workload: Workload) -> dict[str, Path]:
    """By their place in the working folder."""
    found, size = dict[str, Path](), 0
    for here, there in workload.files.items():
        if not (source := Path(here)).exists():
            raise BadInput(f"the workload's files: there is no {source}")
        if there == "." and not source.is_dir():
            there = source.name
        for path in _within(source) if source.is_dir() else [source]:
            found[Path(there, path.relative_to(source)).as_posix()], size = path, size + path.stat().st_size
            if size > MOST_BYTES or len(found) > MOST_FILES:
                raise BadInput(f"the workload's files pass the limit of 1 GiB or {MOST_FILES:,} files at {path}")
    return found


def _account_keys() -> dict[str, str]:
    from fleet.ops import accounts
    from fleet.providers import PROVIDERS

    keys = {}
    for name, kind in PROVIDERS.items():
        with contextlib.suppress(FleetError):
            keys[f"{kind.title} key"] = accounts.find_key(name)[1] or ""
    return keys


def _refuse_keys(data: bytes, keys: dict[str, str], where: object) -> None:
    for name in (name for name, key in keys.items() if len(key) >= _SHORTEST_KEY and key.encode() in data):
        raise BadInput(f"{where} holds your {name}, which goes to no host; take it out")


def store_bundle(store: Store, workload: Workload) -> Bundle:
    folder, keys = store.paths.scratch("bundles"), _account_keys()
    _refuse_keys(description := workload.program.model_dump_json().encode(), keys, "the workload")
    keys |= {name: os.environ.get(name, "") for name in ("HF_TOKEN", "WANDB_API_KEY")}
    with tempfile.TemporaryDirectory(dir=folder, prefix="draft-") as drafts:
        (draft := Path(drafts, "bundle")).mkdir()
        (draft / DESCRIPTION).write_bytes(description)
        parts = list(workload.setup)
        for name, source in uploads(workload).items():
            try:
                _refuse_keys(data := source.read_bytes(), keys, source)
                (copy := draft / UPLOADS / name).parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(data)
            except OSError as error:
                raise BadInput(f"the workload's files: cannot copy {source}: {error.strerror}") from error
            copy.chmod(mode := 0o600 | source.stat().st_mode & 0o100)
            parts.append(f"{name} {mode} {hashlib.sha256(data).hexdigest()}")
        bundle = Bundle(digest=assets.digest(description, *parts), setup=assets.digest(*parts))
        if not (folder / bundle.digest).exists():
            draft.rename(folder / bundle.digest)
    (folder / bundle.digest).touch()
    stored = store.find()
    for old in folder.iterdir():
        is_stored = stored and stored.bundle and stored.bundle.digest == old.name
        if not is_stored and time.time() - old.stat().st_mtime > _STALE_SECONDS:
            shutil.rmtree(old, ignore_errors=True)
    return bundle


def files_of(store: Store, digest: str) -> dict[str, Path]:
    if not (folder := store.paths.scratch("bundles") / digest).is_dir():
        raise FleetError(f"the workload's files are gone from {folder}; run `fleet up` beside its fleet.yaml")
    return {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
