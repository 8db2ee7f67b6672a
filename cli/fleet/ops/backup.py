"""Copies a node's newest checkpoint home."""

import contextlib

from filelock import FileLock

from fleet.errors import FleetError, HostError
from fleet.hosts.download import newest_checkpoint
from fleet.model import Node
from fleet.ops.machine import Machine
from fleet_node.contract import checkpoint

_BYTES_A_PARAMETER = 2 * 12  # fp32 weights and two moments, doubled for architectures that the shape understates
_HEADER_BYTES = 16 * 2**20


def save_checkpoint(machine: Machine, node: Node) -> None:
    assert node.placement
    store, run = machine.store, node.placement.spec.run
    shape = next(record.shape for record in node.runs if record.run.id == run.id)
    root = store.paths.checkpoints(run.id)
    try:
        with FileLock(root / "lock"), newest_checkpoint(machine.link, machine.folder(node)) as remote:
            saved_step = -1
            with contextlib.suppress(checkpoint.DamagedCheckpoint):
                if saved := checkpoint.newest_whole(root):
                    saved_step = checkpoint.read_manifest(saved).progress.step
            if remote is None or remote.manifest.progress.step <= saved_step:
                return
            if remote.size > shape.lora_parameters(run.lora) * _BYTES_A_PARAMETER + _HEADER_BYTES:
                raise HostError(f"the checkpoint of {node.name} is larger than its run could make")
            with checkpoint.draft(root) as folder:
                remote.copy_to(folder)
                now = store.nodes.get(node.name) or node
                if (remote.manifest.run, remote.manifest.generation) != (run, now.generation):
                    raise HostError(f"the checkpoint of {node.name} is from another run or an older placement")
                checkpoint.commit(folder, remote.manifest)
    except OSError as error:
        raise FleetError(f"cannot save the checkpoint of {node.name} in {root}: {error.strerror}") from error
