"""Sends a placed identity what it needs, and has the runtime start it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fleet.errors import HostError
from fleet.hosts.link import at
from fleet.hosts.runtime import Process
from fleet.model import Base, Node
from fleet.ops import bundles, models, tasks
from fleet.ops.machine import Machine
from fleet.ops.prepare import code_folder
from fleet_node.contract import checkpoint, files
from fleet_node.contract.catalogue import TASKS_VARIABLE, TaskName
from fleet_node.contract.program import BUNDLES, KEPT, CopySpec
from fleet_node.contract.spec import Weights

_QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "TOKENIZERS_PARALLELISM": "false"}


def upload(machine: Machine, weights: Weights, task_name: str, base: Base | None, say: Callable[[str], None]) -> None:
    """What a run needs and the host cannot fetch."""
    link, task = machine.link, TaskName.parse(task_name)
    if task.digest and not link.has(folder := f"tasks/{task.digest}"):
        link.put(folder, tasks.files_to_upload(machine.store, task))
    if weights.uploaded and not link.has(folder := f"models/{weights.revision}"):
        say(f"uploading {weights.name}")
        # The folder may have moved since the run began.
        source = base.weights if base and base.weights.revision == weights.revision else weights
        try:
            link.put(folder, models.files_to_upload(source))
        except OSError as error:
            raise HostError(f"cannot read {error.filename}: {error.strerror}") from error


@dataclass(frozen=True)
class Launcher:
    machine: Machine
    base: Base | None
    threads: str
    say: Callable[[str], None]

    def start(self, node: Node, environment: str) -> None:
        assert node.placement
        machine, spec, slot = self.machine, node.placement.spec, node.placement.slot
        folder, runtime = machine.folder(node), machine.runtime(node.placement.runtime)
        runtime.stop(folder)
        module, variables, reads = "fleet_node.workload", dict[str, str](), {"PYTHONPATH": code_folder()}
        if node.run:
            upload(machine, node.run.weights, node.run.task, self.base, self.say)
            module, variables = "fleet_node", _QUIET | {"OMP_NUM_THREADS": self.threads, "PYTHONUNBUFFERED": "1"}
            reads |= {files.MODELS_VARIABLE: "models", TASKS_VARIABLE: "tasks"}
        self.say(f"starting {node.name}")
        if not machine.link.has(folder):
            machine.link.put(folder, self._belongings(node), runtime.owner)
        if isinstance(spec, CopySpec) and not machine.link.has(bundle := f"{folder}/{BUNDLES}/{spec.bundle}"):
            machine.link.run(f"rm -rf {at(f'{folder}/{BUNDLES}')}")
            machine.link.put(bundle, bundles.files_of(machine.store, spec.bundle), runtime.owner)
        machine.link.run(f"rm -f {at(f'{folder}/{files.STATUS}')}")
        machine.link.write(f"{folder}/{files.SPEC}", spec.model_dump_json().encode())
        gpu = slot.card.uuid if slot.on_gpu and slot.card else None
        runtime.start(Process(folder, ("-P", "-m", module), variables, reads, gpu), environment)

    def _belongings(self, node: Node) -> dict[str, Path | bytes]:
        store = self.machine.store
        belongings: dict[str, Path | bytes] = {files.IDENTITY: store.identity(node).file_bytes}
        if not node.run:
            belongings |= {f"{KEPT}/{name}": path for name, path in store.kept_files(node.name).items()}
        elif saved := store.whole_checkpoint(node.run.id):
            names = (checkpoint.MANIFEST, *checkpoint.PAYLOAD)
            belongings |= {f"{files.CHECKPOINTS}/{saved.name}/{name}": saved / name for name in names}
        return belongings
