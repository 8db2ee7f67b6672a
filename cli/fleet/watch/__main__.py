"""`python -m fleet.watch NAME TOKEN` watches a fleet until it is down or another watcher is wanted."""

import contextlib
import logging
import logging.handlers
import os
import sys
import time
from concurrent.futures import Future

from filelock import Timeout

from fleet.ops import converge, watcher
from fleet.ops.limits import Limits
from fleet.ops.parallel import in_background
from fleet.store.fleets import Store
from fleet.watch import metrics
from fleet.watch.bridge import Bridge
from fleet.watch.poller import Poller

log = logging.getLogger("fleet.watch")
TICK_SECONDS = 0.25
CONVERGE_SECONDS = 30.0


class Watcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._limits, self._bridge = Limits(store), Bridge(store)
        self._pollers: dict[str, Poller] = {}
        self._converging: Future[None] | None = None
        self._converge_due = 0.0
        self._leaving: set[tuple[str, float | None]] = set()

    def tick(self) -> None:
        now = time.monotonic()
        self._limits.enforce(time.time(), now)
        hosts = self._store.hosts.all()
        placed = {node.placement.host for node in self._store.nodes.all() if node.placement}
        for name in placed:
            if name not in self._pollers or not self._pollers[name].is_alive():
                self._pollers[name] = Poller(self._store, name, self._bridge)
                self._pollers[name].start()
        if self._converging and not self._converging.done():
            return
        if self._converging and (error := self._converging.exception()):
            log.error("converging failed", exc_info=error)
        self._converging = None
        leaving = {(host.name, host.save_until) for host in hosts if host.leaving}
        has_work = any(host.rental or host.leaving or host.state == "pending" for host in hosts)
        if has_work and (now >= self._converge_due or leaving - self._leaving):
            self._leaving, self._converge_due = leaving, now + CONVERGE_SECONDS
            self._converging = in_background(self._converge)

    def _converge(self) -> None:
        """It finishes what a command left half done, and what a limit began. It rents nothing."""
        with contextlib.suppress(Timeout), converge.lock(self._store).acquire(blocking=False):
            work = converge.Converge(self._store, lambda host, text: log.info("%s: %s", host, text))
            work.run()
            for name, problem in work.problems.items():
                log.warning("%s: %s", name, problem)


def main(name: str, token: str) -> None:
    store = Store(name)
    handler = logging.handlers.RotatingFileHandler(store.paths.runtime_file("log"), maxBytes=2**20, backupCount=1)
    logging.basicConfig(handlers=[handler], format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)
    with watcher.lock(store).acquire(timeout=50):
        watcher.announce(store, watcher.Running(token=token, pid=os.getpid(), metrics_port=metrics.serve(store)))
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
