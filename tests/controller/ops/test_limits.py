import contextlib
import threading
import types
from concurrent.futures import wait

import pytest

from fleet.errors import TurnedAway, Unreachable
from fleet.model import Observation
from fleet.ops import converge, wind_down
from fleet.ops.limits import Limits
from fleet.plan import money
from fleet.store.fleets import Store
from fleet.watch.duties import Duties
from fleet.watch.poller import Poller
from fleet_node.contract.program import CopySpec
from fleet_node.contract.status import ProgramStatus, Progress
from tests import builders
from tests.rig.markets import Machine
from tests.rig.tools import until


@pytest.fixture
def dock(dock_at):
    return dock_at(["octa"], [Machine(str(n), 1, wire={"storage_price": 0}) for n in range(4)])


@pytest.fixture
def market(dock):
    return dock.markets["octa"]


@pytest.fixture
def store(dock):
    return Store("default")


def report(store, host="octa-1", finished=False, **progress):
    store.nodes.put(builders.node(name := f"node-of-{host}", host=host))
    status = builders.status(progress=Progress(**progress), finished=finished)
    store.record(Observation(name=host, at=0, host_clock=1000, nodes={name: status}))


def notices(store):
    return " ".join(store.fleet().notices)


@pytest.mark.parametrize(
    ("flags", "hours"), [({}, 24), ({"for": "2h"}, 2), ({"budget": 30}, 30), ({"budget": 3, "for": "forever"}, 3)]
)
def test_a_limit_releases_the_fleet_and_a_repeated_up_does_not_put_it_off(dock, market, flags, hours):
    assert dock.up(**flags) == 0
    dock.clock.sleep(hours * 3600 * 0.97)
    dock.watch()
    assert market.rentals and dock.up(**flags) == 0
    dock.clock.sleep(hours * 3600 * 0.04)
    dock.watch()
    assert not market.rentals and not Store("default").fleet().active


@pytest.mark.parametrize("flags", [{"for": "forever"}, {"steps": 100}])
def test_the_default_limit_can_be_lifted(dock, market, flags):
    dock.up(**flags)
    dock.clock.sleep(30 * 3600)
    dock.watch()
    assert market.rentals


def test_a_provider_whose_figure_stands_still_does_not_put_off_the_budget(dock, market):
    dock.up(budget=2)
    next(iter(market.rentals.values())).wire = {"charge_amount": 1000}
    for _ in range(4):
        dock.watch()
        dock.clock.sleep(3601)
    assert not market.rentals


def test_rentals_go_while_the_balance_still_covers_half_an_hour_of_all_fleets(dock, market, store):
    dock.up()
    dock.up("second", gpus=2)
    market.faults["account"], market.balance = ["nonsense"] * 3, 0
    dock.watch()
    market.balance = 2.1
    dock.watch()
    assert len(market.rentals) == 3
    market.balance = 1.9
    dock.watch()
    assert len(market.rentals) == 2 and "down to $1.90" in notices(store) and len(market.orders) == 3


def test_a_rental_that_does_not_learn_is_dismissed_unless_this_machine_is_offline(dock, market, store):
    dock.up()
    limits = Limits(store)

    def is_dismissed_at(minutes):
        limits.enforce(dock.clock.time(), minutes * 60)
        return store.hosts.get("octa-1").leaving

    report(store, updates=1)
    assert not is_dismissed_at(0)
    report(store, updates=2)
    assert not is_dismissed_at(29) and not is_dismissed_at(58)
    store.note_provider_problem("octa", "cannot reach it")
    assert not is_dismissed_at(120)
    store.note_provider_problem("octa", None)
    store.note_provider_problem("vast", "another provider is down")
    assert not is_dismissed_at(149) and is_dismissed_at(150)

    store.nodes.delete("node-of-octa-1")
    dock.watch()
    assert not market.rentals and len(market.orders) == 1


def test_each_host_goes_when_its_own_nodes_have_finished(dock, store):
    dock.up(gpus=2, steps=10)
    report(store, "octa-1", finished=True, step=10)
    report(store, "octa-2", step=4)
    Limits(store).enforce(dock.clock.time(), 0)
    assert [host.leaving for host in store.hosts.all()] == [True, False] and store.fleet().active
    report(store, "octa-2", finished=True, step=10)
    Limits(store).enforce(dock.clock.time(), 0)
    assert not store.fleet().active and "its 10 steps" in notices(store)


@pytest.fixture
def at_its_limit(dock, store):
    dock.up(**{"for": "1h"})
    report(store, step=70)
    dock.clock.sleep(3600)


def test_a_rental_that_cannot_be_saved_goes_after_ten_minutes_with_the_steps_lost(
    dock, market, store, at_its_limit, monkeypatch
):
    def unreachable(*_):
        raise Unreachable("no route")

    monkeypatch.setattr(wind_down, "Machine", unreachable)
    dock.watch()
    dock.clock.sleep(money.SAVE_SECONDS - 60)
    dock.watch()
    assert market.rentals
    dock.clock.sleep(60)
    dock.watch()
    assert not market.rentals and "keeps step 0, and loses at least 70 steps" in notices(store)


def test_a_copy_that_never_ends_does_not_keep_a_rental(dock, market, store, at_its_limit, monkeypatch):
    closed = threading.Event()

    class Dripping(contextlib.nullcontext):
        link = types.SimpleNamespace(close=closed.set)

        def __enter__(self):
            dock.clock.sleep(money.SAVE_SECONDS)
            closed.wait()
            raise Unreachable("the connection was lost")

    monkeypatch.setattr(wind_down, "Machine", lambda *_: Dripping())
    dock.watch()
    assert not market.rentals and "saving took more than 10m" in notices(store)


def test_a_gateway_that_is_only_busy_is_kept_by_down(dock, market, store, monkeypatch):
    def busy(*_):
        raise TurnedAway("its gateway hung up")

    dock.up()
    report(store, step=70)
    monkeypatch.setattr(wind_down, "Machine", busy)
    assert dock.down() == 3 and "it was kept" in dock.problems["octa-1"] and market.rentals


def watch_until(dock, store, condition):
    watcher = Duties(store)
    watcher._awake = types.SimpleNamespace(hold=lambda _: None)

    def tick():
        dock.clock.sleep(400)
        watcher.tick()
        return condition()

    until(tick, "the watcher has acted")
    wait([future for future, _ in watcher._running.values()])


def test_the_watcher_reads_the_balance(dock, market, store):
    dock.up()
    market.balance = 0.1
    watch_until(dock, store, lambda: not store.hosts.all())
    assert not market.rentals and "down to $0.10" in notices(store)


def test_a_suspended_command_that_holds_the_lock_does_not_keep_a_rental(dock, market, store, at_its_limit, monkeypatch):
    monkeypatch.setattr(Poller, "start", lambda _: None)
    with converge.lock(store):
        watch_until(dock, store, lambda: not store.hosts.all())
    assert not market.rentals and "loses at least 70 steps" in notices(store)


@pytest.mark.parametrize(("stall_seconds", "advances", "stays"), [(None, 0, True), (60, 0, False), (60, 1, True)])
def test_a_workload_is_idle_only_if_it_declares_progress(dock, store, stall_seconds, advances, stays):
    dock.up()
    node = builders.node(host="octa-1")
    spec = CopySpec(name=node.name, generation=1, bundle="", setup="", index=0, stall_seconds=stall_seconds)
    store.nodes.put(node.but(placement=node.placement.but(spec=spec)))
    limits = Limits(store)
    for turn in range(3):
        status = builders.status(program=ProgramStatus(state="running", advances=turn * advances))
        store.record(Observation(name="octa-1", at=0, host_clock=1000, nodes={node.name: status}))
        limits.enforce(dock.clock.time(), turn * money.IDLE_SECONDS)
    assert store.hosts.get("octa-1").leaving != stays
