"""Copies a node's newest checkpoint home."""

import contextlib
import shutil
from collections.abc import Callable

from filelock import FileLock

from fleet.errors import FleetError, HostError
from fleet.hosts.download import newest_checkpoint
from fleet.model import Node
from fleet.ops.machine import Machine
from fleet.plan import backups
from fleet_node.contract import checkpoint
from fleet_node.contract.checkpoint import OPTIMISER, Manifest

# Doubled for architectures that the shape understates.
_BYTES_A_PARAMETER = 2 * (backups.ADAPTER_BYTES_A_PARAMETER + backups.OPTIMISER_BYTES_A_PARAMETER)
_HEADER_BYTES = 16 * 2**20


def _age(manifest: Manifest) -> tuple[int, int]:
    """The steps of the adapter and of the optimiser's state."""
    return manifest.progress.step, manifest.optimiser_step or manifest.progress.step


def save_checkpoint(
    machine: Machine, node: Node, with_optimiser: bool = True, pace: Callable[[int], None] = lambda _: None
) -> None:
    """Without the optimiser, the copy takes the state that is already at home. So every copy can be resumed from."""
    assert node.placement
    store, run = machine.store, node.placement.spec.run
    root = store.paths.checkpoints(run.id)
    try:
        with FileLock(root / "lock"), newest_checkpoint(machine.link, machine.folder(node)) as remote:
            if remote is None:
                return
            saved, manifest = None, remote.manifest
            with contextlib.suppress(checkpoint.DamagedCheckpoint):
                saved = checkpoint.newest_whole(root)
            if old := saved and checkpoint.read_manifest(saved):
                if not with_optimiser:
                    files = manifest.files | {OPTIMISER: old.files[OPTIMISER]}
                    manifest = manifest.but(files=files, optimiser_step=_age(old)[1])
                if _age(manifest) <= _age(old):
                    return
            if remote.size > backups.lora_parameters(node) * _BYTES_A_PARAMETER + _HEADER_BYTES:
                raise HostError(f"the checkpoint of {node.name} is larger than its run could make")
            with checkpoint.draft(root) as folder:
                if saved and not with_optimiser:
                    remote.copy_to(folder, checkpoint.ADAPTER_FILES, pace)
                    shutil.copyfile(saved / OPTIMISER, folder / OPTIMISER)
                else:
                    remote.copy_to(folder, checkpoint.PAYLOAD, pace)
                now = store.nodes.get(node.name) or node
                if (manifest.run, manifest.generation) != (run, now.generation):
                    raise HostError(f"the checkpoint of {node.name} is from another run or an older placement")
                checkpoint.commit(folder, manifest)
    except OSError as error:
        raise FleetError(f"cannot save the checkpoint of {node.name} in {root}: {error.strerror}") from error
