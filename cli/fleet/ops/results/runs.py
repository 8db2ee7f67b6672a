"""Past and present runs, and what is saved of each on this machine."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fleet.errors import BadInput, FleetError, unknown
from fleet.model import Host, Node, RunRecord
from fleet.ops import choosing
from fleet.ops.parallel import on_each
from fleet.plan import spending
from fleet.store.fleets import Store
from fleet_node.contract import checkpoint, files
from fleet_node.contract.catalogue import title_of
from fleet_node.contract.checkpoint import Manifest
from fleet_node.contract.value import Value

_PULL_SECONDS = 6 * 3600
_SHORTEST_ID = 4


class RunReport(Value):
    id: str
    node: str
    state: Literal["running", "stopped", "retired"]
    task: str
    model: str
    step: int | None
    """As the other figures, of the newest checkpoint on this machine."""
    first_accuracy: float | None
    accuracy: float | None
    best_step: int | None
    best_accuracy: float | None
    usd_spent: float | None
    checkpoints: Path


@dataclass(frozen=True)
class Chosen:
    node: Node
    record: RunRecord

    @property
    def id(self) -> str:
        return self.record.run.id

    @property
    def is_placed(self) -> bool:
        return bool(self.node.run and self.node.run.id == self.id)


@dataclass(frozen=True)
class Saved:
    """An adapter that matches its checksums."""

    of: Chosen
    folder: Path
    manifest: Manifest


def _manifest(root: Path) -> Manifest | None:
    for folder in checkpoint.newest_first(root):
        with contextlib.suppress(OSError, ValueError):
            return checkpoint.read_manifest(folder)
    return None


def describe(store: Store, runs: Sequence[Chosen]) -> list[RunReport]:
    costs, reports = spending.by_run(store.rentals_since(0), time.time()), []
    for one in runs:
        root, run = store.paths.checkpoints(one.id), one.record.run
        latest, best = (found and found.progress for found in (_manifest(root), _manifest(root / files.BEST)))
        reports.append(
            RunReport(
                id=one.id,
                node=one.node.name,
                state="running" if one.is_placed else "retired" if one.record.retired else "stopped",
                task=title_of(run.task),
                model=run.weights.name,
                step=latest and latest.step,
                first_accuracy=latest and latest.first_accuracy,
                accuracy=latest and latest.accuracy,
                best_step=best and best.step,
                best_accuracy=best and best.accuracy,
                usd_spent=costs.get(one.id, None if None in costs else 0),  # 0.1.0 did not note whose work it was
                checkpoints=root,
            )
        )
    return reports


def every_run(store: Store) -> list[Chosen]:
    store.fleet()
    return [Chosen(node, record) for node in store.nodes.all() for record in node.runs]


def choose(store: Store, names: Sequence[str]) -> list[Chosen]:
    """Each name is a node's, for its newest run, or the beginning of a run's id. Without any: the present ones."""
    runs = every_run(store)
    newest = {one.node.name: one for one in runs}
    if not runs:
        raise BadInput(f"fleet {store.name} has no run yet; `fleet up` starts one")
    if not names:
        return _present(store, list(newest.values()))
    chosen = {}
    for name in names:
        by_id = [one for one in runs if len(name) >= _SHORTEST_ID and one.id.startswith(name.lower())]
        if len(found := [newest[name]] if name in newest else by_id) != 1:
            raise BadInput(f"{name!r} is no node and not one run; `fleet runs` lists them; {unknown(name, newest)}")
        chosen[found[0].id] = found[0]
    return list(chosen.values())


def _present(store: Store, newest: list[Chosen]) -> list[Chosen]:
    """Those that run, or that ran last. A spare identity's older run may be of an easier task, and so score higher."""
    fleet = store.fleet()
    lately = [
        one
        for one in newest
        if one.id in fleet.first_steps and (fleet.task or fleet.settings.task) in (None, one.record.run.task)
    ]
    return [one for one in newest if one.is_placed] or [one for one in lately if not one.record.retired] or newest


def saved(store: Store, run: Chosen, latest: bool) -> Saved:
    """Its best adapter, or its latest if that is asked for or it has sat no exam yet."""
    root = store.paths.checkpoints(run.id)
    try:
        best = None if latest else checkpoint.newest_whole(root / files.BEST, checkpoint.ADAPTER_FILES)
    except checkpoint.DamagedCheckpoint as error:
        raise FleetError(f"{error}; --latest takes the newest instead") from error
    if not (folder := best or store.whole_checkpoint(run.id)):
        raise FleetError(f"nothing of {run.node.name}'s run {run.id} is on this machine yet; try `fleet pull`")
    return Saved(run, folder, checkpoint.read_manifest(folder))


def best_of(store: Store, runs: Sequence[Chosen], latest: bool) -> Saved:
    def rank(pair: tuple[Chosen, RunReport]) -> tuple[bool, float]:
        report = pair[1]
        accuracy = report.accuracy if latest or report.best_accuracy is None else report.best_accuracy
        return report.step is not None, accuracy or 0

    return saved(store, max(zip(runs, describe(store, runs), strict=True), key=rank)[0], latest)


def pull(store: Store, runs: Sequence[Chosen]) -> dict[str, str]:
    """Of those that are on a host. Returns what went wrong, by node."""
    nodes = {one.node.name for one in runs if one.is_placed}
    if not nodes:
        return {}
    from fleet.ops.backup import save_checkpoint
    from fleet.ops.machine import Machine

    def from_host(host: Host) -> dict[str, str]:
        problems = {}
        with Machine(store, host) as machine:
            for node in (node for node in machine.nodes() if node.name in nodes):
                try:
                    save_checkpoint(machine, node, with_optimiser=False)
                except FleetError as error:
                    problems[node.name] = str(error)
        return problems

    hosts, problems = choosing.hosts(store, sorted(nodes), by_node=True), dict[str, str]()
    for host, outcome in zip(hosts, on_each(hosts, from_host, _PULL_SECONDS), strict=True):
        problems |= {host.name: str(outcome)} if isinstance(outcome, FleetError) else outcome
    return problems


def take(store: Store, name: str | None, latest: bool, warn: Callable[[str], None]) -> Saved:
    """The named run or the best node's, pulled first if it is on a host."""
    runs = choose(store, [name] if name else [])
    for subject, problem in pull(store, runs).items():
        warn(f"{subject}: {problem}; what is on this machine is used")
    return best_of(store, runs, latest)
