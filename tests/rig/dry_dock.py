"""The real operations, ledger and providers' clients, without hosts and on a clock that sleeping moves forward.

It runs thousands of `up`s and `down`s in the time that the rig needs for one. What it leaves out is SSH, Ansible and
the nodes: a host shows the cards that its simulator says it has, and is then ready.
"""

import contextlib
import gc
import importlib
import itertools
import math
import mmap
import os
import shutil
import signal
import sqlite3
import sys
import threading
import time
import traceback
import types
from pathlib import Path

from fleet import config
from fleet.errors import FleetError, LoginRefused
from fleet.market import Rental
from fleet.model import Base, Observation
from fleet.ops import bring_up, converge, down, healing, limits, login, models, rentals, sweep, up, watcher
from fleet.plan import money, sizing
from fleet.providers import api
from fleet.store.fleets import Store
from fleet.store.ledger import Ledger
from tests import builders
from tests.rig.markets.marketplace import STAND_IN_PORT

KILLED, CRASHED = -signal.SIGKILL, 70
_MODEL = "Qwen/Qwen2.5-0.5B-Instruct"


def quietly(*_):
    pass


class Clock:
    """Takes the place of the `time` module. Forked processes share it."""

    def __init__(self):
        self._skipped = memoryview(mmap.mmap(-1, 8)).cast("d")
        self.held = threading.RLock()
        """While one thread is in a call, another's sleep must not make minutes pass."""

    def time(self):
        return time.time() + self._skipped[0]

    def time_ns(self):
        return int(self.time() * 1e9)

    def monotonic(self):
        return time.monotonic() + self._skipped[0]

    def sleep(self, seconds):
        with self.held:
            self._skipped[0] += seconds
        time.sleep(0.0002)


class _Machine(contextlib.AbstractContextManager):
    refuses = False

    def __init__(self, store, host):
        if self.refuses:
            raise LoginRefused("it refused the SSH key")
        self.store, self.host = store, host
        self.link = types.SimpleNamespace(run=quietly, close=quietly)
        cards = [builders.card(index=index) for index in range(host.address.port - STAND_IN_PORT)]
        self.facts = builders.facts(cards=cards)

    def __exit__(self, *_):
        pass

    def nodes(self):
        return []

    def observe(self):
        return Observation(name=self.host.name, at=0)


class DryDock:
    """Each operation returns the exit code that its command would have."""

    def __init__(self, monkeypatch, folder, markets):
        self.clock, self.markets, self._folders = Clock(), markets, (folder / str(n) for n in itertools.count())
        self._patch, self.problems, self.confirmed = monkeypatch, {}, None
        self.on_event = quietly
        """Called before and after each API call and each write of the ledger."""
        importlib.import_module("fleet.ops.proposal")  # `up` loads it late, and it must have this clock too
        for module in [module for name, module in sys.modules.items() if name.startswith("fleet.")]:
            if getattr(module, "time", None) is time:
                monkeypatch.setattr(module, "time", self.clock)
        for module in (rentals, bring_up):
            monkeypatch.setattr(module, "POLL_SECONDS", 20)
        base = Base(weights=builders.spec(_MODEL).run.weights.but(uploaded=False), shape=sizing.GPU_LADDER[_MODEL])
        monkeypatch.setattr(models, "resolve", lambda name: base)
        monkeypatch.setattr(login, "public_key", lambda *_: "ssh-ed25519 AAAA")
        monkeypatch.setattr(watcher, "start", quietly)
        monkeypatch.setattr(bring_up, "Machine", _Machine)
        monkeypatch.setattr(bring_up, "prepare", quietly)
        monkeypatch.setattr(bring_up, "upload", quietly)
        monkeypatch.setattr(bring_up, "Placer", lambda *_: types.SimpleNamespace(place=quietly))
        self._wrap(bring_up.BringUp, "_pause", lambda pause, it, seconds: (self.clock.sleep(seconds), pause(it, 0)))
        self._wrap(rentals.Rentals, "rent", self._without_sleep)
        monkeypatch.setattr(api, "_LONGEST_REPLY_SECONDS", math.inf)
        self._wrap(api.Api, "once", self._as_event)
        self._wrap(Ledger, "execute", self._execute)
        self._ledgers, self.home = [], next(self._folders)
        self._wrap(Ledger, "__init__", lambda init, it, folder: (init(it, folder), self._ledgers.append(it))[0])
        self.start_again()

    def _wrap(self, kind, name, around):
        inner = getattr(kind, name)
        self._patch.setattr(kind, name, lambda *arguments, **options: around(inner, *arguments, **options))

    def _without_sleep(self, call, *arguments):
        with self.clock.held:
            return call(*arguments)

    def _as_event(self, call, *arguments, **options):
        self.on_event()
        try:
            return call(*arguments, **options)
        finally:
            self.on_event()

    def _execute(self, execute, ledger, sql, *parameters):
        """A transaction is one write, at its commit."""
        with ledger._lock:
            if sql.startswith("BEGIN"):
                ledger.changes_before = ledger._db.total_changes
            is_lone_write = sql.startswith(("INSERT", "DELETE")) and not ledger._db.in_transaction
            if is_lone_write or (sql == "COMMIT" and ledger._db.total_changes > ledger.changes_before):
                return self._as_event(execute, ledger, sql, *parameters)
            return execute(ledger, sql, *parameters)

    def start_again(self, machines=None):
        """With an empty ledger, and markets that hold nothing."""
        self._close_ledgers()
        shutil.rmtree(self.home, ignore_errors=True)
        self.home = next(self._folders)
        self._patch.setenv("FLEET_HOME", str(self.home))
        for market in self.markets.values():
            market.reset(market.machines if machines is None else machines)
            market.clock, market.boots_at_once = self.clock, True

    def refuse_logins(self):
        self._patch.setattr(_Machine, "refuses", True)

    def up(self, name="default", **flags):
        def confirm(proposal):
            self.confirmed = proposal

        options = config.from_flags({"provider": ",".join(self.markets), "model": _MODEL} | flags)
        try:
            self.problems = up.up(store := Store(name), options, confirm, quietly)
        except FleetError as error:
            self.problems = {"": str(error)}
            return error.exit_code
        assert not any("unexpected" in problem for problem in self.problems.values()), self.problems
        return 0 if not self.problems else 3 if any(host.leaving for host in store.hosts.all()) else 1

    def down(self, name="default", hosts=(), forget=False):
        if not (store := Store(name)).find():
            return 2
        remaining = down.down(store, hosts, False, forget, quietly).remaining
        self.problems = {host.name: host.problem for host in remaining}
        assert not any("unexpected" in str(problem) for problem in self.problems.values()), self.problems
        return 3 if remaining else 0

    def watch(self, name="default"):
        """What the watcher does every half minute."""
        if (store := Store(name)).find():
            (watching := limits.Limits(store)).check_balances(self.clock.time())
            watching.enforce(self.clock.time(), 0)
            with converge.locked(store, quietly):
                converge.Converge(store, quietly).shrink()
            healing.Healer(store).heal(self.clock.time(), 0)
            with converge.locked(store, quietly):
                converge.Converge(store, quietly).run()
        return 0

    def sweep(self):
        swept = sweep.release(sweep.find(None, []))
        return 3 if swept.problems or any(stray.problem for stray in swept.rentals) else 0

    def wait_out_the_grace(self):
        self.clock.sleep(money.GRACE_SECONDS + 1)
        for market in self.markets.values():
            market.catch_up()

    def killed_at(self, event, operation):
        """Run it in a process of its own, which gets SIGKILL at that event. Returns KILLED, or the exit code."""
        self._close_ledgers()  # SQLite's locks do not survive a fork
        if (pid := os.fork()) == 0:
            gc.disable()  # a collection would copy every page
            code, events = CRASHED, itertools.count()
            try:
                self.on_event = lambda: next(events) == event and os.kill(os.getpid(), signal.SIGKILL)
                code = operation()
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(code)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert code != CRASHED
        return code

    def _close_ledgers(self):
        while self._ledgers:
            with (ledger := self._ledgers.pop())._lock:
                ledger._db.close()

    def in_ledger(self):
        """The rentals that a later command would find, read without fleet's code."""
        if not Path(self.home, "ledger.db").exists():
            return []
        with contextlib.closing(sqlite3.connect(self.home / "ledger.db")) as db, contextlib.suppress(sqlite3.Error):
            rows = db.execute("SELECT json_extract(json, '$.rental') FROM records WHERE kind = 'host'").fetchall()
            return [Rental.model_validate_json(text) for (text,) in rows]
        return []
