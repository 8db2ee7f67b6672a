"""Publishes while the fleet runs: to the Hub and to Weights & Biases. Their failures touch nothing else."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator

from fleet.errors import FleetError
from fleet.ops.results import logbook, push, runs
from fleet.ops.results.workbench import Ask, Workbench
from fleet.ops.survey import survey
from fleet.store.fleets import Store
from fleet_node.contract.jobs import Logbook

log = logging.getLogger(__name__)
ADAPTER_SECONDS = 600
GGUF_SECONDS = 3600
_LOG_AGAIN_SECONDS = 300
_READINGS = {"use_ratio", "used_mib", "celsius", "watts"}


def _quietly(_: str) -> None:
    pass


class Outlets:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._adapter_due = self._gguf_due = self._log_due = -math.inf
        self._failing: set[str] = set()
        self._client, self._logged = contextlib.ExitStack(), dict[str, int]()
        self._ask: Ask | None = None

    def push(self, is_last: bool = False) -> None:
        store, settings, now = self._store, self._store.fleet().settings, time.monotonic()
        if not settings.push or not (is_last or now >= self._adapter_due):
            return
        present = runs.choose(store, []) if runs.every_run(store) else []
        if not any(store.saved_step(run.id) for run in present):
            return
        self._adapter_due = now + ADAPTER_SECONDS
        with self._told_once("--push"):
            saved, before = runs.best_of(store, present, latest=False), store.pushes.get(settings.push)
            digest = push.adapter_digest(saved)
            if not before or before.adapter_sha256 != digest:
                log.info("pushed step %d", push.push(store, settings.push, saved, (), False, _quietly).step)
            is_old = not before or (before.gguf_sha256, before.quants) != (digest, settings.quant)
            if is_old and (is_last or now >= self._gguf_due):
                self._gguf_due = now + GGUF_SECONDS
                push.push(store, settings.push, saved, settings.quant, False, _quietly)
                log.info("pushed its GGUFs")

    def log_nodes(self) -> None:
        setting = self._store.fleet().settings.wandb
        if not setting or time.monotonic() < self._log_due:
            return
        self._log_due = time.monotonic() + _LOG_AGAIN_SECONDS
        with self._told_once("--wandb"), contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close_logbook)
            for entry in self._entries(logbook.project(setting)):
                if self._logged.get(entry.run.id) != entry.status.progress.step:
                    self._connected()(entry, _quietly)
                    self._logged[entry.run.id] = entry.status.progress.step
            on_failure.pop_all()
            self._log_due = -math.inf

    def close_logbook(self) -> None:
        self._ask = None
        self._client.close()

    def _entries(self, project: str) -> Iterator[Logbook]:
        for one in survey(self._store):
            cards = {gpu.uuid: gpu for gpu in one.vitals.gpus} if one.vitals else {}
            for node in one.nodes:
                if node.placement and node.run and (status := one.seen.of(node)) and status.last_step_at:
                    gpu = cards.get(card.uuid) if (card := node.placement.slot.card) else None
                    read = gpu.model_dump(include=_READINGS, exclude_none=True) if gpu else {}
                    names = {"project": project, "fleet": self._store.name, "node": node.name}
                    gauges = {f"gpu_{name}": value for name, value in read.items()}
                    yield Logbook(**names, run=node.run, status=status, gauges=gauges)

    def _connected(self) -> Ask:
        if self._ask is None:
            logbook.require_login()
            own = {"WANDB_DIR": str(self._store.paths.scratch("logs")), "WANDB_ERROR_REPORTING": "false"}
            program = Workbench(self._store, _quietly).program(["wandb"], "logbook", own | logbook.variables())
            self._ask = self._client.enter_context(program)
        return self._ask

    @contextlib.contextmanager
    def _told_once(self, option: str) -> Iterator[None]:
        try:
            yield
        except FleetError as error:
            if option not in self._failing:
                self._store.add_incident(f"{option} failed, and is tried again later: {error}")
            self._failing.add(option)
        else:
            self._failing.discard(option)
