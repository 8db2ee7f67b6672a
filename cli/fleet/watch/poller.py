"""Holds the one connection to a host: polls it, keeps its nodes' member lists current, and copies checkpoints home."""

import contextlib
import functools
import logging
import threading
import time
from concurrent.futures import Future

from fleet.errors import FleetError, HostError
from fleet.model import Host, Observation
from fleet.ops.backstop import Backstop
from fleet.ops.backup import save_checkpoint
from fleet.ops.machine import Machine
from fleet.ops.parallel import in_background
from fleet.plan.money import BACKUP_SECONDS
from fleet.store.fleets import Store
from fleet.watch.bridge import Bridge

log = logging.getLogger(__name__)
POLL_SECONDS = 2.0
RECONNECT_SECONDS = 5.0


class Poller(threading.Thread):
    """It ends when its host has no node left."""

    def __init__(self, store: Store, host: str, bridge: Bridge) -> None:
        super().__init__(name=host, daemon=True)
        self._store, self._bridge = store, bridge
        self._backup: Future[None] | None = None
        self._backup_due: dict[str, float] = {}

    def run(self) -> None:
        last_problem = None
        while host := self._host():
            try:
                with Machine(self._store, host) as machine, self._bridge.joined(machine) as introduce:
                    backstop = Backstop(machine)
                    while (now := self._host()) and (now.address, now.ssh_key) == (host.address, host.ssh_key):
                        seen = machine.observe()
                        introduce(seen)
                        self._back_up(machine, seen)
                        with contextlib.suppress(HostError):  # a full disk must not stop the backups
                            backstop.keep_current()
                        last_problem = None
                        time.sleep(POLL_SECONDS)
            except FleetError as error:
                if str(error) != last_problem:
                    log.warning("%s: %s", self.name, last_problem := str(error))
                self._store.record(Observation(name=self.name, at=time.time(), error=str(error)))
                time.sleep(RECONNECT_SECONDS)

    def _host(self) -> Host | None:
        return self._store.hosts.get(self.name) if self._store.nodes_on(self.name) else None

    def _back_up(self, machine: Machine, seen: Observation) -> None:
        """A node's first checkpoint is copied at once. Copies run beside the polling, one at a time."""
        if self._backup and not self._backup.done():
            return
        if self._backup and (error := self._backup.exception()):
            log.warning("%s: a checkpoint was not copied: %s", self.name, error)
        self._backup = None
        for node in sorted(machine.nodes(), key=lambda node: self._backup_due.get(node.name, 0)):
            status = seen.of(node)
            if status and status.checkpoint_step and time.monotonic() >= self._backup_due.get(node.name, 0):
                self._backup_due[node.name] = time.monotonic() + BACKUP_SECONDS
                self._backup = in_background(functools.partial(save_checkpoint, machine, node))
                return
