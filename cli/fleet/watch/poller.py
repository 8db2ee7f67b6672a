"""Holds the one connection to a host: polls it, keeps its nodes' member lists current, and copies checkpoints home."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from fleet.errors import FleetError, HostError
from fleet.model import Host, Observation
from fleet.ops import history
from fleet.ops.backstop import Backstop
from fleet.ops.machine import Machine
from fleet.ops.parallel import in_background
from fleet.store.fleets import Store
from fleet.watch.bridge import Bridge
from fleet.watch.copier import Bandwidth, Copier, KeptCopier

log = logging.getLogger(__name__)
POLL_SECONDS = 2.0
MEASURE_SECONDS = 10.0
BACKSTOP_SECONDS = 60.0
RECONNECT_SECONDS = 5.0


class Poller(threading.Thread):
    """It ends when its host has no node left."""

    def __init__(
        self, store: Store, host: str, bridge: Bridge, bandwidth: Bandwidth, slowness: Callable[[], float]
    ) -> None:
        super().__init__(name=host, daemon=True)
        self._store, self._bridge, self._copier = store, bridge, Copier(store, bandwidth)
        self._kept_copier, self._slowness = KeptCopier(store), slowness
        self._problem: str | None = None

    def run(self) -> None:
        while host := self._host():
            try:
                with Machine(self._store, host) as machine, self._bridge.joined(machine) as introduce:
                    self._poll(machine, introduce)
            except FleetError as error:
                if str(error) != self._problem:
                    log.warning("%s: %s", self.name, error)
                self._problem = str(error)
                self._store.record(Observation(name=self.name, at=time.time(), error=self._problem))
                time.sleep(RECONNECT_SECONDS)

    def _host(self) -> Host | None:
        return self._store.hosts.get(self.name) if self._store.nodes_on(self.name) else None

    def _poll(self, machine: Machine, introduce: Callable[[Observation], None]) -> None:
        backstop, host, measure_due, backstop_due = Backstop(machine), machine.host, 0.0, 0.0
        measuring: Future[None] | None = None
        while (now := self._host()) and (now.address, now.ssh_key) == (host.address, host.ssh_key):
            seen, nodes = machine.observe(), machine.nodes()
            if self._problem:
                log.info("%s answers again", self.name)
            self._problem = None
            introduce(seen)
            self._copier.keep_current(machine, nodes, seen)
            self._kept_copier.keep_current(machine, nodes, seen)
            if time.monotonic() >= measure_due:
                measure_due = time.monotonic() + MEASURE_SECONDS * self._slowness()
                history.record(self._store, nodes, seen)
                if measuring is None or measuring.done():  # beside the polling, because nvidia-smi may hang
                    measuring = in_background(machine.measure)
            if time.monotonic() >= backstop_due:
                backstop_due = time.monotonic() + BACKSTOP_SECONDS
                with contextlib.suppress(HostError):  # a full disk must not stop the backups
                    backstop.keep_current()
            time.sleep(POLL_SECONDS * self._slowness())
