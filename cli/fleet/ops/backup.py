"""Copies a node's newest checkpoint home, and its best adapter."""

import contextlib
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock

from fleet.errors import FleetError, HostError
from fleet.hosts.download import RemoteCheckpoint, newest_checkpoint
from fleet.model import Node
from fleet.ops.machine import Machine
from fleet.plan import backups
from fleet_node.contract import checkpoint, files
from fleet_node.contract.checkpoint import ADAPTER_FILES, OPTIMISER, PAYLOAD, Manifest

Pace = Callable[[int], None]
# Doubled for architectures that the shape understates.
_BYTES_A_PARAMETER = 2 * (backups.ADAPTER_BYTES_A_PARAMETER + backups.OPTIMISER_BYTES_A_PARAMETER)
_HEADER_BYTES = 16 * 2**20


def _age(manifest: Manifest) -> tuple[int, int]:
    """The steps of the adapter and of the optimiser's state."""
    return manifest.progress.step, manifest.optimiser_step or manifest.progress.step


def _merit(manifest: Manifest) -> tuple[float, int]:
    return manifest.progress.accuracy or 0, manifest.progress.step


def save_checkpoint(machine: Machine, node: Node, with_optimiser: bool = True, pace: Pace = lambda _: None) -> None:
    """Without the optimiser, the copy takes the state that is already at home. So every copy can be resumed from."""
    assert node.run
    root = machine.store.paths.checkpoints(node.run.id)
    try:
        with FileLock(root / "lock"):
            _save_newest(machine, node, root, with_optimiser, pace)
            _save_best(machine, node, root / files.BEST, pace)
    except OSError as error:
        raise FleetError(f"cannot save the checkpoint of {node.name} in {root}: {error.strerror}") from error


def _save_newest(machine: Machine, node: Node, root: Path, with_optimiser: bool, pace: Pace) -> None:
    with newest_checkpoint(machine.link, f"{machine.folder(node)}/{files.CHECKPOINTS}", PAYLOAD) as remote:
        if remote is None:
            return
        (saved, old), manifest = checkpoint.newest_usable(root, PAYLOAD), remote.manifest
        if old and not with_optimiser:
            manifest = manifest.but(
                files=manifest.files | {OPTIMISER: old.files[OPTIMISER]}, optimiser_step=_age(old)[1]
            )
        if old and _age(manifest) <= _age(old):
            return
        with _arriving(machine, node, remote, root, manifest) as folder:
            remote.copy_to(folder, ADAPTER_FILES if saved and not with_optimiser else PAYLOAD, pace)
            if saved and not with_optimiser:
                shutil.copyfile(saved / OPTIMISER, folder / OPTIMISER)


def _save_best(machine: Machine, node: Node, root: Path, pace: Pace) -> None:
    """A host knows only the best since the node came to it."""
    with newest_checkpoint(machine.link, f"{machine.folder(node)}/{files.BEST}", ADAPTER_FILES) as remote:
        _, old = checkpoint.newest_usable(root, ADAPTER_FILES) if remote else (None, None)
        if remote and not (old and _merit(remote.manifest) <= _merit(old)):
            with _arriving(machine, node, remote, root, remote.manifest) as folder:
                remote.copy_to(folder, ADAPTER_FILES, pace)


@contextlib.contextmanager
def _arriving(machine: Machine, node: Node, remote: RemoteCheckpoint, root: Path, manifest: Manifest) -> Iterator[Path]:
    assert node.run
    if remote.size > backups.lora_parameters(node) * _BYTES_A_PARAMETER + _HEADER_BYTES:
        raise HostError(f"the checkpoint of {node.name} is larger than its run could make")
    with checkpoint.draft(root) as folder:
        yield folder
        now = machine.store.nodes.get(node.name) or node
        if (manifest.run, manifest.generation) != (node.run, now.generation):
            raise HostError(f"the checkpoint of {node.name} is from another run or an older placement")
        checkpoint.commit(folder, manifest)
