"""A watcher's life: it watches its fleet until that is down or another watcher is wanted."""

import contextlib
import logging
import logging.handlers
import os
import signal
import time
from typing import NoReturn

from fleet.errors import BadInput
from fleet.ops import dashboard, parallel, watcher
from fleet.outside import printable
from fleet.store import ledger
from fleet.store.fleets import Store
from fleet.watch import metrics
from fleet.watch.duties import Duties

log = logging.getLogger("fleet.watch")
_WAKE_SECONDS = 0.25
_HANDOVER_SECONDS = 50
_WIND_UP_SECONDS = 3600


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def _log_to(store: Store, *others: logging.Handler) -> None:
    file = logging.handlers.RotatingFileHandler(store.paths.runtime_file("log"), maxBytes=2**20, backupCount=1)
    for handler in (file, *others):
        handler.setFormatter(_Printable("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        logging.getLogger().addHandler(handler)
    log.setLevel(logging.INFO)


def _begin(store: Store, token: str) -> Duties:
    duties, last = Duties(store), watcher.last_announced(store)
    port = metrics.serve(store, duties.health, last.metrics_port if last else None)
    dashboard.announce(store, port)
    running = watcher.Running(token=token, pid=os.getpid(), metrics_port=port, ledger_version=ledger.VERSION)
    watcher.announce(store, running.but(footing=watcher.footing()))
    log.info("watching fleet %s; its metrics are at %s", store.name, running.metrics_url)
    return duties


def _watch(store: Store, token: str, duties: Duties) -> NoReturn:
    tick_due = 0.0
    while watcher.is_wanted(store, token):
        if time.monotonic() >= tick_due:
            tick_due = time.monotonic() + 1
            duties.tick()
        time.sleep(_WAKE_SECONDS)
    if watcher.is_needed(store) or store.fleet().active:
        log.info("another watcher takes over")
    else:
        with contextlib.suppress(OSError):
            dashboard.withdraw(store)
        winding_up, deadline = parallel.in_background(duties.wind_up), time.monotonic() + _WIND_UP_SECONDS
        while not winding_up.done() and watcher.has_token(store, token) and time.monotonic() < deadline:
            time.sleep(_WAKE_SECONDS)
        log.info("the fleet is down")
    os._exit(0)  # the lock must not be let go while other threads still hold the metrics port or a link


def in_background(store: Store, token: str) -> NoReturn:
    _log_to(store)
    with watcher.lock(store).acquire(timeout=_HANDOVER_SECONDS):
        _watch(store, token, _begin(store, token))


def in_foreground(store: Store) -> NoReturn:
    """It takes over from any other, and hands back to one in the background when it is interrupted."""
    if not (store.fleet().active or watcher.is_needed(store)):
        raise BadInput(f"fleet {store.name} is down, so there is nothing to watch; `fleet up` starts it")
    watcher.require_keys(store)
    _log_to(store, logging.StreamHandler())
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    life, token = watcher.lock(store), None
    try:
        with watcher.launch_lock(store):
            token = watcher.new_token(store)
            life.acquire(timeout=_HANDOVER_SECONDS)
            duties = _begin(store, token)
        _watch(store, token, duties)
    except BaseException as ending:
        if token:
            watcher.spawn(store, token)
        if not isinstance(ending, KeyboardInterrupt):
            raise
        log.info("the watcher goes on in the background")
        os._exit(130)
