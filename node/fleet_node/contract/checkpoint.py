"""The checkpoint format, the same on a host and at home.

A checkpoint is a folder `step-N` with a peft adapter, the optimiser's tensors and a manifest that holds each file's
size and digest. It is written under another name and renamed once whole.
"""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from fleet_node.contract.files import flush_to_disk
from fleet_node.contract.spec import Run
from fleet_node.contract.status import Progress
from fleet_node.contract.value import Count, Value

MANIFEST = "manifest.json"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER = "adapter_model.safetensors"
OPTIMISER = "optimizer.safetensors"
ADAPTER_FILES = (ADAPTER_CONFIG, ADAPTER)
PAYLOAD = (*ADAPTER_FILES, OPTIMISER)
PREFIX = "step-"
KEPT = 2


class DamagedCheckpoint(Exception):
    pass


class Digest(Value):
    size: Count
    sha256: str


class Manifest(Value):
    version: Literal[1] = 1
    run: Run
    generation: Count
    progress: Progress
    files: dict[str, Digest]
    optimiser_step: Count | None = None
    """Where the optimiser's state is that of an earlier step, as in most copies at home."""

    @property
    def folder_name(self) -> str:
        return f"{PREFIX}{self.progress.step:09d}"


def digests(folder: Path, names: Sequence[str] = PAYLOAD) -> dict[str, Digest]:
    found = {}
    for name in names:
        with (folder / name).open("rb") as file:
            found[name] = Digest(sha256=hashlib.file_digest(file, "sha256").hexdigest(), size=file.tell())
    return found


def read_manifest(folder: Path) -> Manifest:
    return Manifest.model_validate_json((folder / MANIFEST).read_bytes())


def newest_first(root: Path) -> list[Path]:
    return sorted(root.glob(f"{PREFIX}*"), reverse=True)


def newest_whole(root: Path, names: Sequence[str] = PAYLOAD) -> Path | None:
    """The newest checkpoint that matches its manifest. Raises if there are some and none does."""
    folders = newest_first(root)
    for folder in folders:
        try:
            if read_manifest(folder).files == digests(folder, names):
                return folder
        except (OSError, ValueError):
            continue
    if folders:
        raise DamagedCheckpoint(f"every checkpoint in {root} is damaged, or from a newer fleet")
    return None


def newest_usable(root: Path, names: Sequence[str]) -> tuple[Path, Manifest] | tuple[None, None]:
    """For a writer, to whom damaged checkpoints are as good as none."""
    with suppress(DamagedCheckpoint):
        if folder := newest_whole(root, names):
            return folder, read_manifest(folder)
    return None, None


@contextmanager
def draft(root: Path) -> Iterator[Path]:
    """A folder to fill and `commit`. There is one draft at a time, so a killed writer leaves nothing behind."""
    folder = root / "draft"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def commit(folder: Path, manifest: Manifest) -> None:
    (folder / MANIFEST).write_text(manifest.model_dump_json() + "\n")
    for path in [*folder.iterdir(), folder]:
        flush_to_disk(path)
    root = folder.parent
    target = root / manifest.folder_name
    if target.exists():  # it is damaged, or less complete
        shutil.rmtree(root / "displaced", ignore_errors=True)
        target.rename(root / "displaced")
    folder.rename(target)
    flush_to_disk(root)
    # Any past this step is damaged, or is a best from before the run went back to an earlier checkpoint.
    kept = [one for one in newest_first(root) if one <= target][:KEPT]
    for old in {*newest_first(root), root / "displaced"} - set(kept):
        shutil.rmtree(old, ignore_errors=True)
