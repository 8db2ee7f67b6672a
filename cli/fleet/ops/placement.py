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
from fleet.model import Node, Placement, RunRecord
from fleet.ops import history, kept, models
from fleet.ops.backup import save_checkpoint
from fleet.ops.launch import Launcher
from fleet.ops.machine import Machine
from fleet.plan.copies import Berth
from fleet.plan.hosting import HostPlan, Purpose
from fleet.plan.placing import Assignment, Job
from fleet.store.fleets import Store
from fleet_node.contract import checkpoint
from fleet_node.contract.files import write_atomically
from fleet_node.contract.identity import Identity
from fleet_node.contract.program import CopySpec
from fleet_node.contract.spec import NodeSpec, Run, Weights

_CLAIMING = threading.Lock()  # hosts come up side by side, and each takes from the same idle identities
_MAX_THREADS = 16
_KEPT_LOG_LINES = 200
_MAX_LOG_BYTES = 32 * 2**20  # more than the runtimes keep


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
    if not node.run:
        return f"{node.name} left without a last copy of its kept files ({cause}); it has those that were copied before"
    host, saved = store.hosts.get(node.placement.host), store.saved_step(node.run.id) or 0
    work = host.rental.work.get(node.placement_name) if host and host.rental else None
    lost = f"at least {units.count(max(0, work.step - saved), 'step')}" if work else "any later steps"
    return f"{node.name} left without its last checkpoint ({cause}); it keeps step {saved}, and loses {lost}"


def weights_of(assignment: Assignment, job: Job) -> Weights:
    resumed = assignment.resumes
    return resumed.run.weights if resumed else (job.base or models.resolve(assignment.model)).weights


def _removal(folder: str) -> str:
    """A workload may have made folders that cannot be written, as Go's module cache is."""
    return f"rm -rf {at(folder)} 2>/dev/null || {{ chmod -R u+rwX {at(folder)}; rm -rf {at(folder)}; }}"


def evict(machine: Machine, node: Node, may_discard: bool = False) -> None:
    """Stop the node, bring its checkpoint or kept files and the end of its log home, and free its identity."""
    assert node.placement
    with contextlib.suppress(HostError, OSError):
        if log := recent_log(machine, node, _KEPT_LOG_LINES):
            write_atomically(machine.store.paths.last_log(node.name), log, durable=False)
    try:
        machine.runtime(node.placement.runtime).stop(machine.folder(node))
        history.record(machine.store, [node], machine.observe())
    finally:
        try:
            save_checkpoint(machine, node) if node.run else kept.save(machine, node)
        except FleetError as error:
            if not may_discard:
                raise
            machine.store.add_notice(describe_loss(machine.store, node, error))
    machine.store.nodes.set(node.name, placement=None)
    machine.link.run(_removal(machine.folder(node)))


@dataclass(frozen=True)
class Placer:
    machine: Machine
    plan: HostPlan
    environments: dict[Purpose, str]
    say: Callable[[str], None]

    def place(self) -> None:
        """Stop what differs from the plan, store the plan, and start whatever is not running."""
        machine = self.machine
        self._clear_strays()
        self._stop_what_differs()
        with _CLAIMING:
            for berth in self.plan.berths(machine.nodes(), machine.store.idle_nodes()):
                self._claim_berth(berth)
            for assignment in self.plan.assign(machine.nodes(), machine.store.idle_nodes()):
                self._claim(assignment)
        runtime, launcher = (
            machine.runtime(self.plan.runtime),
            Launcher(machine, self.plan.job.base, self._threads, self.say),
        )
        for node in machine.nodes():
            if not runtime.is_running(machine.folder(node)):
                launcher.start(node, self.environments["nodes" if node.run else "workload"])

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
                machine.link.run(_removal(folder))

    def _stop_what_differs(self) -> None:
        machine = self.machine
        here, seen = machine.nodes(), machine.observe()
        wanted = {b.node.name: self._copy_placement(b.node, b) for b in self.plan.berths(here, []) if b.node}
        for one in self.plan.assign(here, []):
            if one.node and one.resumes:
                wanted[one.node.name] = self._placement(one.node, one, one.resumes.run)
        for node in here:
            old, new = node.placement, wanted.get(node.name)
            assert old
            if not new or (node.but(placement=new).run, new.runtime, new.slot.card) != (
                node.run,
                old.runtime,
                old.slot.card,
            ):
                self.say(f"stopping and saving {node.name}")
                evict(machine, node)
            elif new != old or node.name in machine.host.restarts or seen.health(node) in ("stalled", "down"):
                self.say(f"restarting {node.name}")
                machine.runtime(old.runtime).stop(machine.folder(node))

    def _claim(self, assignment: Assignment) -> None:
        store, job = self.machine.store, self.plan.job
        record = assignment.resumes
        if record is None:
            weights = weights_of(assignment, job)
            run = Run(id=secrets.token_hex(6), task=assignment.task, weights=weights, lora=job.settings.train.lora)
            record = RunRecord(run=run, shape=assignment.shape, four_bit=assignment.size.four_bit)
        node = assignment.node or store.add_identity(Identity.generate())
        if node.placement is None:
            others = [other for other in node.runs if other.run.id != record.run.id]
            node = node.but(generation=node.generation + 1, runs=(*others, record), is_workloads=False)
        store.nodes.put(node.but(placement=self._placement(node, assignment, record.run)))

    def _claim_berth(self, berth: Berth) -> None:
        node = berth.node or self.machine.store.add_identity(Identity.generate())
        if node.placement is None:
            node = node.but(generation=node.generation + 1, is_workloads=True)
        self.machine.store.nodes.put(node.but(placement=self._copy_placement(node, berth)))

    def _copy_placement(self, node: Node, berth: Berth) -> Placement:
        workload, bundle = self.plan.job.settings.workload, self.plan.job.bundle
        assert workload and bundle
        spec = CopySpec(
            name=node.name,
            generation=node.generation,
            bundle=bundle.digest,
            setup=bundle.setup,
            index=berth.index,
            ports=workload.ports_of(berth.index),
            stall_seconds=workload.stall_seconds,
        )
        software = assets.digest(assets.code_digest(), self.environments["workload"])
        return Placement(
            host=self.machine.host.name, slot=berth.slot, spec=spec, runtime=self.plan.runtime, software=software
        )

    def _placement(self, node: Node, assignment: Assignment, run: Run) -> Placement:
        store, steps = self.machine.store, self.plan.job.settings.steps
        first_step = store.first_step(run.id)
        spec = NodeSpec(
            name=node.name,
            generation=node.generation,
            run=run,
            training=assignment.training,
            size=assignment.size,
            vram_mib=assignment.slot.memory_mib if assignment.slot.on_gpu else None,
            last_step=steps and first_step + steps,
        )
        return Placement(
            host=self.machine.host.name,
            slot=assignment.slot,
            spec=spec,
            runtime=self.plan.runtime,
            software=assets.digest(assets.code_digest(), self.environments["nodes"], self._threads),
            tokens_before=node.placement.tokens_before if node.placement else self._tokens_saved(run),
        )

    def _tokens_saved(self, run: Run) -> int:
        saved = self.machine.store.whole_checkpoint(run.id)
        return checkpoint.read_manifest(saved).progress.tokens if saved else 0

    @property
    def _threads(self) -> str:
        return str(min(_MAX_THREADS, max(1, self.machine.facts.cores // max(1, len(self.plan.slots)))))
