"""Healing over hours, on the dry dock's clock. tests/journeys/test_faults.py has real hosts."""

import itertools

import pytest

from fleet.errors import HostError, Unreachable
from fleet.model import Observation
from fleet.ops import converge, wind_down
from fleet.ops.healing import Healer
from fleet.ops.limits import Limits
from fleet.ops.status import stored_status
from fleet.store.fleets import Store
from fleet_node.contract.status import Progress
from tests import builders
from tests.rig.dry_dock import quietly
from tests.rig.markets import Machine

MACHINES = [Machine(str(n), 1, wire={"storage_price": 0}) for n in range(9)]
OFFLINE = ["lose"] * 10_000


class Watch:
    """The watcher's duties, each half minute. `health` says how each host is: well by default."""

    def __init__(self, dock):
        self.dock, self.store, self.market = dock, Store("default"), dock.markets["octa"]
        self.health, self._updates = {}, 0
        self._healer, self._limits = Healer(self.store), Limits(self.store)

    def _poll(self):
        self._updates += 1
        for host in self.store.hosts.all():
            self.store.nodes.put(builders.node(name := f"node-of-{host.name}", host=host.name))
            health, seen = self.health.get(host.name), Observation(name=host.name, at=self.dock.clock.time())
            progress = Progress(updates=1 if health else self._updates)
            status = builders.status(loaded_at=1, last_step_at=999, progress=progress)
            if health == "silent":
                self.store.record(seen.but(error="no route"))
            else:
                self.store.record(seen.but(host_clock=1000, nodes={name: status.but(**health or {})}))

    def lasts(self, minutes):
        for _ in range(round(minutes * 2)):
            self.dock.clock.sleep(30)
            self._poll()
            self._limits.enforce(self.dock.clock.time(), self.dock.clock.monotonic())
            self._healer.ask_providers()
            self._healer.heal(self.dock.clock.time(), self.dock.clock.monotonic())
            converge.Converge(self.store, quietly).run()

    @property
    def said(self):
        return " ".join([*(one.text for one in self.store.incidents.all()), *stored_status(self.store).warnings])

    @property
    def held(self):
        return [rented.machine.id for rented in self.market.rentals.values()]


@pytest.fixture
def watching(dock_at, monkeypatch):
    def unreachable(*_):
        raise Unreachable("no route")

    def watching(**flags):
        dock = dock_at(["octa"], MACHINES)
        assert dock.up(**flags) == 0
        monkeypatch.setattr(wind_down, "Machine", unreachable)
        (watch := Watch(dock)).lasts(0.5)
        return watch

    return watching


def test_a_silent_rental_is_replaced_after_15_minutes_and_not_by_its_own_machine(watching):
    watch = watching(gpus=2)
    before, watch.health["octa-1"] = watch.held, "silent"
    watch.lasts(14.5)
    assert watch.held == before and not watch.market.released
    watch.lasts(1.5)
    watch.health.clear()
    watch.lasts(1)
    assert len(watch.held) == 2 and before[0] not in watch.held and before[1] in watch.held
    assert "octa-1 has not answered for 15m, so fleet replaces it" in watch.said and not watch.store.fleet().vacancy


def test_an_outage_of_this_machines_network_rents_and_releases_nothing(watching):
    watch = watching()
    watch.health["octa-1"] = "silent"
    watch.lasts(10)
    watch.market.faults["any"] = list(OFFLINE)
    watch.lasts(45)
    assert "this machine may be offline" in watch.said
    watch.market.faults.clear()
    watch.lasts(14)  # the host is given its 15 minutes anew
    watch.health.clear()
    watch.lasts(2)
    assert len(watch.market.orders) == 1 and not watch.market.released


def test_a_fresh_rental_is_waited_for_while_this_machine_is_offline(dock_at):
    market = (dock := dock_at(["octa"], MACHINES)).markets["octa"]

    def come_back():
        market.faults.clear()
        next(iter(market.rentals.values())).__dict__.update(state="running", port=10_001)

    market.boots_at_once = False
    market.on_create = lambda: (market.faults["list"].extend(OFFLINE), market.later(1800, come_back))
    assert dock.up() == 0 and len(market.orders) == 1 and not market.released


def test_sleep_is_not_silence(watching):
    watch = watching(**{"for": "forever"})
    watch.health["octa-1"] = "silent"
    watch.lasts(1)
    watch.dock.clock.sleep(8 * 3600)
    watch.lasts(1)
    assert not watch.market.released


def test_hosts_that_fall_silent_together_get_an_hour(watching):
    watch = watching(gpus=2)
    watch.health = dict.fromkeys(["octa-1", "octa-2"], "silent")
    watch.lasts(59)
    assert not watch.market.released
    watch.lasts(2)
    assert len(watch.market.released) == 2


def test_a_rental_that_is_gone_is_replaced_once_an_offer_fits_the_confirmed_price(watching):
    watch = watching()
    watch.market.machines = [Machine("dear", 1.3, wire={"storage_price": 0})]
    watch.market.rentals.clear()
    watch.lasts(60)
    assert not watch.held and watch.said.count("no replacement fits the confirmed price") == 2
    assert "looking for a replacement" in watch.said and 8 < watch.market.calls.count("offers") < 14
    watch.market.machines = MACHINES
    watch.lasts(9)
    assert len(watch.held) == 1 and len(watch.market.orders) == 2


def test_a_replacement_must_fit_the_budget(watching):
    watch = watching(budget=5)
    watch.market.machines = [Machine("long", 1, wire={"storage_price": 0, "min_rent_minutes": 600})]
    watch.market.rentals.clear()
    watch.lasts(2)
    assert not watch.held and "what is left of the budget" in watch.said


@pytest.mark.parametrize(
    ("flags", "hours", "why"),
    [({}, 24, "its time limit"), ({"for": "3h"}, 3, "its time limit"), ({"for": "forever"}, 25, "a day")],
)
@pytest.mark.parametrize("is_noticed_first", [False, True])
def test_nothing_is_rented_for_a_fleet_that_the_user_has_left(watching, flags, hours, why, is_noticed_first):
    watch = watching(**flags)
    watch.market.rentals.clear()
    watch.market.machines, watch.health["octa-1"] = [], "silent"
    watch.lasts(1 if is_noticed_first else 0)
    watch.dock.clock.sleep(hours * 3600)
    watch.market.machines = MACHINES
    watch.lasts(10)
    assert len(watch.market.orders) == 1 and why in watch.said


def test_down_calls_a_replacement_off(watching):
    watch = watching()
    watch.market.machines, watch.market.rentals = [], {}
    watch.lasts(1)
    assert watch.dock.down() == 0
    watch.market.machines = MACHINES
    watch.lasts(10)
    assert len(watch.market.orders) == 1


def test_rentals_that_keep_vanishing_are_not_replaced_for_ever(watching):
    watch = watching()
    for _ in range(8):
        watch.market.rentals.clear()
        watch.lasts(2)
    assert len(watch.market.orders) == 6 and "5 were replaced within a day" in watch.said


def test_replacements_that_fail_their_acceptance_are_bounded(watching):
    watch = watching()
    watch.market.machines = [Machine(str(n), 1, real_gpus=0) for n in range(10, 30)]
    watch.market.rentals.clear()
    watch.lasts(20)
    assert len(watch.market.orders) == 5 and not watch.held


def test_repairs_back_off_and_a_rental_that_they_do_not_help_is_replaced(watching, monkeypatch):
    def prepare(machine, *_):
        if machine.host.has_trained:
            raise HostError("nvidia-smi hangs")

    watch = watching()
    monkeypatch.setattr("fleet.ops.bring_up.prepare", prepare)
    watch.health["octa-1"] = {"written_at": 0}
    watch.lasts(15)
    times = [one.at for one in watch.store.incidents.all() if "so fleet restarts it" in one.text]
    assert [round((b - a) / 60) for a, b in itertools.pairwise(times)] == [1, 1, 2, 4]
    assert watch.said.count("could not be repaired") == 1 and not watch.market.released
    assert "so reboot the host" in stored_status(watch.store).hosts[0].problem
    watch.lasts(4)
    assert "is not well after 5 repairs (nvidia-smi hangs)" in watch.said and len(watch.market.released) == 1


def test_a_nodes_own_error_is_not_repaired_or_replaced_and_does_not_bill_for_ever(watching):
    watch = watching()
    watch.health["octa-1"] = {"error": "ValueError"}
    watch.lasts(45)
    assert "restarts it" not in watch.said and not watch.held and len(watch.market.orders) == 1


def test_a_long_exam_is_neither_a_stall_nor_idleness(watching):
    watch = watching()
    for minute in range(40):
        watch.health["octa-1"] = {"last_step_at": 2, "examined_at": 900 + minute}
        watch.lasts(1)
    assert watch.held and not watch.said
