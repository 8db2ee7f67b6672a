"""`fleet eval`: runs and their untrained base models sit the same exam."""

import contextlib
import functools
import secrets
import time
from collections.abc import Sequence

from filelock import FileLock

from fleet.errors import FleetError, HostError
from fleet.hosts.link import at
from fleet.ops import choosing
from fleet.ops.machine import Machine
from fleet.ops.parallel import Report, in_background
from fleet.ops.results import runs
from fleet.ops.results.runs import Chosen
from fleet.ops.results.workbench import Workbench
from fleet.plan import judging
from fleet.store.fleets import Store
from fleet_node.contract import files
from fleet_node.contract.catalogue import TaskName
from fleet_node.contract.jobs import Exam, Marks, Sitting
from fleet_node.contract.status import UNDER_WAY
from fleet_node.contract.value import Value

_LONGEST_SITTING_SECONDS = 3600
_MAX_MARKS_BYTES = 16 * 1024


class Standing(Value):
    node: str | None
    """None for an untrained base model."""
    run: str | None = None
    task: str
    model: str
    step: int = 0
    problems: int
    accuracy: float
    interval: tuple[float, float]
    gain: float | None = None
    """Over its base model."""
    p_value: float | None = None
    within_noise: bool | None = None
    usd_spent: float | None = 0
    sat_on: str


class Leaderboard(Value):
    standings: list[Standing]
    """By task, best first."""
    problems: dict[str, str]


Sat = tuple[Marks, str]


def _base_of(run: Chosen) -> tuple[str, str]:
    return run.record.run.task, run.record.run.weights.revision


def _title(run: Chosen, others: Sequence[Chosen]) -> str:
    """Two versions of a file are two exams."""
    name, rest = TaskName.parse(run.record.run.task), {TaskName.parse(one.record.run.task) for one in others}
    return name.title + f" {name.digest[:6]}" * any(one.title == name.title for one in rest - {name})


class Judge:
    def __init__(self, store: Store, problems: int, best: bool, report: Report) -> None:
        self._store, self._problems, self._best, self._report = store, problems, best, report
        self._id, self._bases = secrets.token_hex(8), dict[tuple[str, str], tuple[str, str]]()

    def judge(self, chosen: Sequence[Chosen]) -> Leaderboard:
        store, sat, problems = self._store, dict[str, Sat](), dict[str, str]()
        with FileLock(store.paths.runtime_file("eval.lock")):
            placed = [run for run in chosen if run.is_placed and not self._best]
            first = {_base_of(run): run.id for run in reversed(placed)}
            sitting = [
                in_background(functools.partial(self._on_its_host, run, run.id in first.values())) for run in placed
            ]
            for run, future in zip(placed, sitting, strict=True):
                try:
                    sat[run.id] = self._noted(run, future.result())
                except FleetError as error:
                    self._report(run.node.name, f"{error}; it is judged here instead")
            runs.pull(store, chosen)  # where that fails, the step in the standing says what was judged
            for run in (run for run in chosen if run.id not in sat or _base_of(run) not in self._bases):
                try:
                    sat[run.id] = self._noted(run, self._here(run))
                except FleetError as error:
                    problems[f"{run.node.name}, run {run.id}"] = str(error)
        return Leaderboard(standings=self._standings([run for run in chosen if run.id in sat], sat), problems=problems)

    def _exam(self, run: Chosen, with_base: bool) -> Exam:
        training = self._store.fleet().settings.train.for_task(run.record.run.task)
        lengths = training.model_dump(include={"max_prompt_length", "max_completion_length"})
        return Exam(id=self._id, problems=self._problems, with_base=with_base, **lengths)

    def _noted(self, run: Chosen, sat: Sat) -> Sat:
        if sat[0].base:
            self._bases.setdefault(_base_of(run), (sat[0].base, sat[1]))
        self._report(run.node.name, "ready")
        return sat

    def _on_its_host(self, run: Chosen, with_base: bool) -> Sat:
        """The node sits it between two iterations, so it needs no more of the card than it has."""
        node, deadline = run.node, time.monotonic() + _LONGEST_SITTING_SECONDS
        with Machine(self._store, choosing.one_host(self._store, node.name)) as machine:
            link, folder = machine.link, machine.folder(node)
            self._report(node.name, f"sitting the exam on {machine.host.name}")
            link.write(f"{folder}/{files.EXAM}", self._exam(run, with_base).model_dump_json().encode())
            try:
                while time.monotonic() < deadline:
                    seen = machine.observe()
                    if not ((status := seen.of(node)) and status.takes_exams and seen.health(node) in UNDER_WAY):
                        raise HostError("it is not training, or runs an older fleet")
                    answer = link.run(f"head -c {_MAX_MARKS_BYTES} {at(f'{folder}/{files.MARKS}')} 2>/dev/null || :")
                    with contextlib.suppress(ValueError):
                        if (marks := Marks.model_validate_json(answer)).id == self._id:
                            return marks, machine.host.name
                    time.sleep(1)
                raise HostError("it did not finish within an hour")
            finally:
                with contextlib.suppress(HostError):
                    link.run(f"rm -f {at(f'{folder}/{files.EXAM}')}", seconds=10)

    def _here(self, run: Chosen) -> Sat:
        say, saved = functools.partial(self._report, run.node.name), runs.saved(self._store, run, not self._best)
        exam = self._exam(run, with_base=_base_of(run) not in self._bases)
        with Workbench(self._store, say).with_torch("judge", saved) as (ask, model, size):
            say("loading its model")
            return Marks.model_validate_json(ask(Sitting(model=model, size=size, exam=exam), say)), "this machine"

    def _standings(self, judged: Sequence[Chosen], sat: dict[str, Sat]) -> list[Standing]:
        def standing(run: Chosen, marks: str, where: str) -> Standing:
            about = {"task": _title(run, judged), "model": run.record.run.weights.name, "problems": len(marks)}
            return Standing(
                node=None, accuracy=judging.accuracy(marks), interval=judging.interval(marks), sat_on=where, **about
            )

        bases = {_base_of(run): run for run in judged if _base_of(run) in self._bases}
        standings = [standing(run, *self._bases[base]) for base, run in bases.items()]
        for run, described in zip(judged, runs.describe(self._store, judged), strict=True):
            (marks, where), (base, _) = sat[run.id], self._bases.get(_base_of(run), ("", ""))
            one = standing(run, marks.trained, where)
            one = one.but(node=run.node.name, run=run.id, step=marks.step, usd_spent=described.usd_spent)
            if len(base) == len(marks.trained):
                chance = judging.chance_of_gap(marks.trained, base)
                one = one.but(
                    gain=one.accuracy - judging.accuracy(base), p_value=chance, within_noise=chance >= judging.NOISE
                )
            standings.append(one)
        return sorted(standings, key=lambda one: (one.task, -one.accuracy))
