"""Moves identities onto a host and off it. A placement is stored before its process starts and after it has stopped."""

import contextlib
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fleet import assets, units
from fleet.errors import FleetError, HostError
from fleet.hosts.link import at
from fleet.hosts.runtime import Process
from fleet.model import Node, Placement, RunRecord
from fleet.ops import history, models, tasks
from fleet.ops.backup import save_checkpoint
from fleet.ops.machine import Machine
from fleet.ops.prepare import code_folder
from fleet.plan.hosting import HostPlan
from fleet.plan.placing import Assignment
from fleet.store.fleets import Store
from fleet_node.contract import checkpoint, files
from fleet_node.contract.catalogue import TASKS_VARIABLE, TaskName
from fleet_node.contract.files import write_atomically
from fleet_node.contract.identity import Identity
from fleet_node.contract.spec import NodeSpec, Run, Weights

_CLAIMING = threading.Lock()  # hosts come up side by side, and each takes from the same idle identities
_MAX_THREADS = 16
_KEPT_LOG_LINES = 200
_MAX_LOG_BYTES = 32 * 2**20  # more than the runtimes keep
_QUIET = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}


def recent_log(machine: Machine, node: Node, lines: int) -> bytes:
    assert node.placement
    log = bytearray()
    for chunk in machine.runtime(node.placement.runtime).logs(machine.folder(node), lines, follow=False):
        log += chunk
        if len(log) > _MAX_LOG_BYTES:
            break
    return bytes(log)


def describe_loss(store: Store, node: Node, cause: object) -> str:
    assert node.placement
    host, saved = store.hosts.get(node.placement.host), store.saved_step(node.placement.spec.run.id) or 0
    work = host.rental.work.get(node.placement_name) if host and host.rental else None
    lost = f"at least {units.count(max(0, work.step - saved), 'step')}" if work else "any later steps"
    return f"{node.name} left without its last checkpoint ({cause}); it keeps step {saved}, and loses {lost}"


def evict(machine: Machine, node: Node, may_discard: bool = False) -> None:
    """Stop the node, bring its checkpoint and the end of its log home, and free its identity."""
    assert node.placement
    with contextlib.suppress(HostError, OSError):
        if log := recent_log(machine, node, _KEPT_LOG_LINES):
            write_atomically(machine.store.paths.last_log(node.name), log, durable=False)
    try:
        machine.runtime(node.placement.runtime).stop(machine.folder(node))
        history.record(machine.store, [node], machine.observe())
    finally:
        try:
            save_checkpoint(machine, node)
        except FleetError as error:
            if not may_discard:
                raise
            machine.store.add_notice(describe_loss(machine.store, node, error))
    machine.store.nodes.set(node.name, placement=None)
    machine.link.run(f"rm -rf {at(machine.folder(node))}")


@dataclass(frozen=True)
class Placer:
    machine: Machine
    plan: HostPlan
    environment: str
    say: Callable[[str], None]

    def place(self) -> None:
        """Stop what differs from the plan, store the plan, and start whatever is not running."""
        machine = self.machine
        self._clear_strays()
        self._stop_what_differs()
        with _CLAIMING:
            for assignment in self.plan.assign(machine.nodes(), machine.store.idle_nodes()):
                self._claim(assignment)
        runtime = machine.runtime(self.plan.software.runtime)
        for node in machine.nodes():
            if not runtime.is_running(machine.folder(node)):
                self._start(node)

    def _clear_strays(self) -> None:
        """A host that was forgotten while it was unreachable may still run identities that have moved on."""
        machine, facts = self.machine, self.machine.facts
        folders = {path.removeprefix(f"{facts.root}/") for path in facts.present}
        placed = {machine.folder(node) for node in machine.store.nodes.all() if node.placement}
        for folder in folders - placed:
            if str(Path(folder).parent) == machine.fleet_folder and ".draft-" not in folder:
                machine.runtime("process").stop(folder)
                if facts.docker in ("direct", "sudo"):
                    machine.runtime("docker").stop(folder)
                machine.link.run(f"rm -rf {at(folder)}")

    def _stop_what_differs(self) -> None:
        machine = self.machine
        here, seen = machine.nodes(), machine.observe()
        assignments = {a.node.name: a for a in self.plan.assign(here, []) if a.node}
        for node in here:
            old, assignment = node.placement, assignments.get(node.name)
            assert old
            new = (
                self._placement(node, assignment, assignment.resumes.run) if assignment and assignment.resumes else None
            )
            if not new or (new.spec.run, new.runtime, new.slot.card) != (old.spec.run, old.runtime, old.slot.card):
                self.say(f"stopping and saving {node.name}")
                evict(machine, node)
            elif new != old or node.name in machine.host.restarts or seen.health(node) in ("stalled", "down"):
                self.say(f"restarting {node.name}")
                machine.runtime(old.runtime).stop(machine.folder(node))

    def _claim(self, assignment: Assignment) -> None:
        store, job = self.machine.store, self.plan.job
        record = assignment.resumes
        if record is None:
            weights = (job.base or models.resolve(assignment.model)).weights
            run = Run(id=secrets.token_hex(6), task=assignment.task, weights=weights, lora=job.settings.train.lora)
            record = RunRecord(run=run, shape=assignment.shape, four_bit=assignment.size.four_bit)
        node = assignment.node or store.add_identity(Identity.generate())
        if node.placement is None:
            others = [other for other in node.runs if other.run.id != record.run.id]
            node = node.but(generation=node.generation + 1, runs=(*others, record))
        store.nodes.put(node.but(placement=self._placement(node, assignment, record.run)))

    def _placement(self, node: Node, assignment: Assignment, run: Run) -> Placement:
        store, steps = self.machine.store, self.plan.job.settings.steps
        first_step = store.first_step(run.id)
        spec = NodeSpec(
            name=node.name,
            generation=node.generation,
            run=run,
            training=assignment.training,
            size=assignment.size,
            last_step=steps and first_step + steps,
        )
        return Placement(
            host=self.machine.host.name,
            slot=assignment.slot,
            spec=spec,
            runtime=self.plan.software.runtime,
            software=assets.digest(assets.code_digest(), self.environment, self._threads),
            tokens_before=node.placement.tokens_before if node.placement else self._tokens_saved(run),
        )

    def _tokens_saved(self, run: Run) -> int:
        saved = self.machine.store.whole_checkpoint(run.id)
        return checkpoint.read_manifest(saved).progress.tokens if saved else 0

    @property
    def _threads(self) -> str:
        return str(min(_MAX_THREADS, max(1, self.machine.facts.cores // len(self.plan.slots))))

    def _start(self, node: Node) -> None:
        assert node.placement
        machine, spec, slot = self.machine, node.placement.spec, node.placement.slot
        folder, runtime = machine.folder(node), machine.runtime(node.placement.runtime)
        runtime.stop(folder)
        self._upload_weights(spec.run.weights)
        if (task := TaskName.parse(spec.run.task)).digest and not machine.link.has(f"tasks/{task.digest}"):
            machine.link.put(f"tasks/{task.digest}", tasks.files_to_upload(machine.store, task))
        self.say(f"starting {node.name}")
        if not self.machine.link.has(folder):
            machine.link.put(folder, self._belongings(node, spec.run), runtime.owner)
        machine.link.run(f"rm -f {at(f'{folder}/{files.STATUS}')}")
        machine.link.write(f"{folder}/{files.SPEC}", spec.model_dump_json().encode())
        process = Process(
            folder=folder,
            arguments=("-P", "-m", "fleet_node"),
            variables=_QUIET | {"OMP_NUM_THREADS": self._threads, "PYTHONUNBUFFERED": "1"},
            reads={"PYTHONPATH": code_folder(), files.MODELS_VARIABLE: "models", TASKS_VARIABLE: "tasks"},
            gpu=slot.card.uuid if slot.on_gpu and slot.card else None,
        )
        runtime.start(process, self.environment)

    def _upload_weights(self, weights: Weights) -> None:
        if weights.uploaded and not self.machine.link.has(folder := f"models/{weights.revision}"):
            self.say(f"uploading {weights.name}")
            base = self.plan.job.base  # the folder may have moved since the run began
            source = base.weights if base and base.weights.revision == weights.revision else weights
            try:
                self.machine.link.put(folder, models.files_to_upload(source))
            except OSError as error:
                raise HostError(f"cannot read {error.filename}: {error.strerror}") from error

    def _belongings(self, node: Node, run: Run) -> dict[str, Path | bytes]:
        store = self.machine.store
        belongings: dict[str, Path | bytes] = {files.IDENTITY: store.identity(node).file_bytes}
        if saved := store.whole_checkpoint(run.id):
            names = (checkpoint.MANIFEST, *checkpoint.PAYLOAD)
            belongings |= {f"{files.CHECKPOINTS}/{saved.name}/{name}": saved / name for name in names}
        return belongings
