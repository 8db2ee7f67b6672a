"""fleet from Python, over the same operations and the same ledger as the `fleet` command."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from fleet import config
from fleet.environment import load_dotenv
from fleet.errors import BadInput, FleetError, StillBilling, fail_on
from fleet.ops import browse, choosing, cost, doctor, down, healing, invitations, logs, shell, status, up, watcher
from fleet.ops.parallel import Report
from fleet.ops.proposal import Proposal
from fleet.ops.results import export, judge, push, runs
from fleet.ops.status_types import FleetReport, Summary
from fleet.store.fleets import Store, every_store

__all__ = ["BadInput", "Fleet", "FleetError", "FleetReport", "Options", "Proposal", "StillBilling", "Summary", "fleets"]
File = str | PathLike[str]


class Options(TypedDict, total=False):
    """Those of `fleet up`, with `duration` for --for. A size is text or GiB, and "auto" resets any of them."""

    provider: str | Sequence[str]
    host: str | Sequence[str]
    inventory: File
    ssh_key: File
    gpus: int | str
    nodes: int | str
    nodes_per_gpu: int | str
    gpu: str
    min_vram: float | str
    reserve_vram: float | str
    max_price: float | str
    budget: float | str
    duration: str
    steps: int | str
    task: File
    model: File
    run: str
    join: str
    fresh: bool
    device: Literal["auto", "cpu"]
    runtime: Literal["auto", "docker", "process"]
    image: str
    base_image: str
    playbook: File
    push: str
    quant: str | Sequence[str]
    wandb: str
    notify: str | Sequence[str]
    backup_bandwidth: str
    train: Mapping[str, float | str]
    workload: Mapping[str, Any] | Literal["none"]


def fleets() -> list[Summary]:
    return [status.summarise(store) for store in every_store()]


class Fleet:
    """`report` hears each host's name and what is happening to it, from several threads."""

    def __init__(self, name: str = "default", report: Report = lambda host, doing: None) -> None:
        load_dotenv()
        self._store, self._report = Store(name), report

    def plan(self, **options: Unpack[Options]) -> Proposal:
        return up.propose(self._store, config.from_values(options), self._report)

    def up(self, *, confirm: bool | Callable[[Proposal], bool] = False, **options: Unpack[Options]) -> FleetReport:
        """Without `confirm`, a plan that rents, releases or changes a host's system is refused."""

        def ask(proposal: Proposal) -> None:
            if not (confirm(proposal) if callable(confirm) else confirm or not proposal.needs_consent):
                raise BadInput("nothing was changed: the plan was not agreed to; see `confirm`")

        try:
            up.fail_on(self._store, up.up(self._store, config.from_values(options), ask, self._report))
        finally:
            watcher.revive_all()
        return self.status()

    def down(self, *hosts: str, discard: bool = False, forget: bool = False) -> Summary:
        """Raises StillBilling unless each rental is confirmed gone."""
        choosing.hosts(self._store, hosts)
        try:
            down.down(self._store, hosts, discard, forget, self._report).require_all_gone()
        finally:
            watcher.revive_all()
        return status.summarise(self._store)

    def status(self) -> FleetReport:
        return status.status(self._store)

    def offers(self, **options: Unpack[Options]) -> browse.Found:
        return browse.browse(self._store, config.from_values(options), for_fleet=bool(self._store.find()))

    def cost(self) -> cost.CostReport:
        return cost.cost(self._store.name)

    def doctor(self) -> list[doctor.HostFinding]:
        return doctor.doctor(self._store, {})

    def logs(self, *nodes: str, lines: int = 40, follow: bool = False) -> Iterator[logs.Line]:
        return logs.read_logs(self._store, choosing.nodes(self._store, nodes), lines, follow)

    def restart(self, *nodes: str) -> None:
        fail_on(healing.restart(self._store, choosing.nodes(self._store, nodes), self._report))

    def exec(self, *command: str, hosts: Sequence[str] = ()) -> list[shell.Output | shell.Ending]:
        return list(shell.run_on_all(self._store, choosing.hosts(self._store, hosts, by_node=True), command))

    def invite(self, guest: str) -> str:
        return invitations.invite(self._store, guest)[1]

    def withdraw(self, guest: str) -> None:
        invitations.withdraw(self._store, guest)

    def runs(self) -> list[runs.RunReport]:
        return runs.describe(self._store, runs.every_run(self._store))

    def pull(self, *nodes: str) -> None:
        fail_on(runs.pull(self._store, runs.choose(self._store, nodes)))

    def evaluate(self, *nodes: str, problems: int = 256, best: bool = False) -> judge.Leaderboard:
        return judge.Judge(self._store, problems, best, self._report).judge(runs.choose(self._store, nodes))

    def export(
        self,
        out: File,
        node: str | None = None,
        format: Literal["adapter", "merged", "gguf"] = "adapter",
        quant: str = "Q4_K_M",
        latest: bool = False,
    ) -> list[Path]:
        quants, tell = config.checked(quant=quant).quant, functools.partial(self._report, "export")
        saved = runs.take(self._store, node, latest, tell)
        return export.export(self._store, saved, format, quants, Path(out), tell)

    def push(
        self, repository: str, node: str | None = None, quant: str | None = None, public: bool = False
    ) -> push.Published:
        settings, tell = config.checked(push=repository, quant=quant), functools.partial(self._report, "push")
        saved = runs.take(self._store, node, False, tell)
        return push.push(self._store, settings.push or repository, saved, settings.quant if quant else (), public, tell)
