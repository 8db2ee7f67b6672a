"""`python -m fleet.watch NAME TOKEN` watches a fleet until it is down or another watcher is wanted."""

import contextlib
import logging
import logging.handlers
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future

from filelock import Timeout

from fleet.errors import FleetError
from fleet.ops import converge, watcher
from fleet.ops.limits import Limits
from fleet.ops.parallel import in_background
from fleet.ops.placement import describe_loss
from fleet.ops.rentals import Rentals
from fleet.ops.wind_down import may_discard
from fleet.plan import money
from fleet.store import ledger
from fleet.store.fleets import Store
from fleet.watch import metrics
from fleet.watch.awake import Awake
from fleet.watch.bridge import Bridge
from fleet.watch.poller import Poller

log = logging.getLogger("fleet.watch")
TICK_SECONDS = 0.25
CONVERGE_SECONDS = 30.0
BALANCE_SECONDS = 60.0


class Watcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._limits, self._bridge, self._awake = Limits(store), Bridge(store), Awake()
        self._pollers: dict[str, Poller] = {}
        self._duties: dict[str, tuple[Future[None], float]] = {}
        self._leaving: set[tuple[str, bool]] = set()
        self._overdue: dict[str, float] = {}

    def tick(self) -> None:
        self._limits.enforce(time.time(), time.monotonic())
        hosts = self._store.hosts.all()
        placed = {node.placement.host for node in self._store.nodes.all() if node.placement}
        for name in placed:
            if name not in self._pollers or not self._pollers[name].is_alive():
                self._pollers[name] = Poller(self._store, name, self._bridge)
                self._pollers[name].start()
        self._awake.hold(is_billing := any(host.rental for host in hosts))
        if is_billing:
            self._every(BALANCE_SECONDS, self._check_balances)
            self._every(CONVERGE_SECONDS, self._release_overdue)
        leaving = {(host.name, may_discard(host)) for host in hosts if host.leaving}
        has_work = is_billing or any(host.leaving or host.state == "pending" for host in hosts)
        pause = 0 if leaving - self._leaving else CONVERGE_SECONDS
        if (has_work or self._store.fleet().gpus_to_replace) and self._every(pause, self._converge):
            self._leaving = leaving

    def _every(self, seconds: float, duty: Callable[[], None]) -> bool:
        """Begin the duty beside the others, if it is due and has ended since it last began."""
        if last := self._duties.get(duty.__name__):
            future, began = last
            if not future.done() or time.monotonic() < began + seconds:
                return False
            if error := future.exception():
                log.error("%s failed", duty.__name__, exc_info=error)
        self._duties[duty.__name__] = in_background(duty), time.monotonic()
        return True

    def _check_balances(self) -> None:
        self._limits.check_balances(time.time())

    def _converge(self) -> None:
        """It finishes what a command left half done, and what a limit began. It rents only replacements."""
        with contextlib.suppress(Timeout), converge.lock(self._store).acquire(blocking=False):
            work = converge.Converge(self._store, lambda host, text: log.info("%s: %s", host, text))
            work.run()
            for name, problem in work.problems.items():
                log.warning("%s: %s", name, problem)

    def _release_overdue(self) -> None:
        """A command that is suspended, as by Ctrl-Z, holds the lock for ever. The bill must end all the same."""
        store, now = self._store, time.monotonic()
        due = {host.rental.intent: host for host in store.hosts.all() if host.rental and may_discard(host)}
        self._overdue = {intent: self._overdue.get(intent, now) for intent in due}
        for intent, host in due.items():
            if host.rental and now - self._overdue[intent] > money.SAVE_SECONDS + CONVERGE_SECONDS:
                losses = [describe_loss(store, node, "the fleet's lock was held") for node in store.nodes_on(host.name)]
                with contextlib.suppress(FleetError):  # `converge` reports why a release fails
                    Rentals(store).release(host.rental)
                    for loss in losses:
                        store.add_notice(loss)


def main(name: str, token: str) -> None:
    store = Store(name)
    handler = logging.handlers.RotatingFileHandler(store.paths.runtime_file("log"), maxBytes=2**20, backupCount=1)
    logging.basicConfig(handlers=[handler], format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)
    with watcher.lock(store).acquire(timeout=50):
        port = metrics.serve(store)
        watcher.announce(
            store, watcher.Running(token=token, pid=os.getpid(), metrics_port=port, ledger_version=ledger.VERSION)
        )
        work, tick_due = Watcher(store), 0.0
        while watcher.is_wanted(store, token):
            if time.monotonic() >= tick_due:
                tick_due = time.monotonic() + 1
                try:
                    work.tick()
                except Exception:  # the limits must go on being enforced, whatever else has gone wrong
                    log.exception("the watcher failed, and goes on")
            time.sleep(TICK_SECONDS)
        os._exit(0)  # the lock must not be let go while other threads still hold the metrics port or a link


if __name__ == "__main__":
    main(*sys.argv[1:])
