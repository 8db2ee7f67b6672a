"""Decides when each of a host's checkpoints and kept files is copied home, and how fast."""

import logging
import math
import threading
import time
from collections import defaultdict
from concurrent.futures import Future

from fleet.errors import FleetError
from fleet.model import Node, Observation
from fleet.ops import kept
from fleet.ops.backup import save_checkpoint
from fleet.ops.machine import Machine
from fleet.ops.parallel import in_background
from fleet.plan import backups
from fleet.store.fleets import Store

log = logging.getLogger(__name__)
RETRY_SECONDS = 60.0
_KEPT_RETRY_SECONDS, _KEPT_BYTES_A_SECOND = 10.0, 100_000


class Bandwidth:
    def __init__(self) -> None:
        self._lock, self._free_at = threading.Lock(), 0.0

    def take(self, size: int, mib_a_second: int) -> None:
        with self._lock:
            start = max(self._free_at, now := time.monotonic())
            self._free_at = start + size / (mib_a_second * 2**20)
        time.sleep(start - now)


class Copier:
    """A node's first checkpoint is copied at once. Copies run beside the polling, one at a time for a host."""

    def __init__(self, store: Store, bandwidth: Bandwidth) -> None:
        self._store, self._bandwidth = store, bandwidth
        self._copy: Future[None] | None = None
        self._adapter_due: dict[str, float] = defaultdict(lambda: -math.inf)
        self._optimiser_due: dict[str, float] = defaultdict(lambda: -math.inf)
        self._last_problem: str | None = None

    def keep_current(self, machine: Machine, nodes: list[Node], seen: Observation) -> None:
        if self._copy and not self._copy.done():
            return
        if self._copy and (error := self._copy.exception()):
            log.error("a copy failed", exc_info=error)
        saved = [node for node in nodes if node.run and (status := seen.of(node)) and status.checkpoint_step]
        node = min(saved, key=lambda node: self._adapter_due[node.placement_name], default=None)
        is_due = node and time.monotonic() >= self._adapter_due[node.placement_name]
        self._copy = in_background(lambda: self._copy_home(machine, node)) if node and is_due else None

    def _copy_home(self, machine: Machine, node: Node) -> None:
        store, name, began = self._store, node.placement_name, time.monotonic()
        cap, with_optimiser = store.fleet().settings.backup_bandwidth, began >= self._optimiser_due[name]
        every = backups.intervals(
            (n for n in store.nodes.all() if n.placement and n.run and n.placement.host != "local"), cap
        )

        def pace(size: int) -> None:
            host = store.hosts.get(machine.host.name)
            is_awaited = not host or host.leaving or host.state == "pending"  # a command may need this copy's lock
            if not is_awaited and machine.host.provider != "local":
                self._bandwidth.take(size, cap)

        self._adapter_due[name] = began + RETRY_SECONDS
        try:
            save_checkpoint(machine, node, with_optimiser, pace)
        except FleetError as error:
            if str(error) != self._last_problem and (host := store.hosts.get(machine.host.name)) and not host.leaving:
                store.add_incident(f"the checkpoint of {node.name} was not copied home: {error}")
            self._last_problem = str(error)
            return
        self._last_problem, self._adapter_due[name] = None, began + every.adapter
        if with_optimiser:
            self._optimiser_due[name] = began + every.optimiser


class KeptCopier:
    """A workload's kept files are copied as soon as they change. Large ones that keep changing, less often."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._copy: Future[None] | None = None
        self._copied: dict[str, str] = {}
        self._due: dict[str, float] = defaultdict(lambda: -math.inf)
        self._last_problem: str | None = None

    def keep_current(self, machine: Machine, nodes: list[Node], seen: Observation) -> None:
        changed = [
            (node, digest)
            for node in nodes
            if node.copy_spec and (status := seen.of(node)) and status.program and (digest := status.program.kept)
            if digest != self._copied.get(node.placement_name) and time.monotonic() >= self._due[node.placement_name]
        ]
        if changed and (not self._copy or self._copy.done()):
            self._copy = in_background(lambda: self._copy_home(machine, changed))

    def _copy_home(self, machine: Machine, changed: list[tuple[Node, str]]) -> None:
        for node, digest in changed:
            self._due[name := node.placement_name] = time.monotonic() + _KEPT_RETRY_SECONDS
            try:
                size = kept.save(machine, node)
            except FleetError as error:
                if (
                    str(error) != self._last_problem
                    and (host := self._store.hosts.get(machine.host.name))
                    and not host.leaving
                ):
                    self._store.add_incident(f"the kept files of {node.name} were not copied home: {error}")
                self._last_problem = str(error)
            else:
                self._copied[name], self._due[name] = digest, time.monotonic() + size / _KEPT_BYTES_A_SECOND
