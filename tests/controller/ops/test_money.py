"""No rental is forgotten. The simulator's rentals never boot here, so these need no Docker."""

import time

import pytest

from fleet.errors import FleetError
from fleet.model import Host, Observation, Rental
from fleet.ops import rentals as rentals_module
from fleet.ops.down import down
from fleet.ops.limits import Limits
from fleet.ops.rentals import Rentals
from fleet.plan import money
from fleet.providers import octa_api
from fleet.settings import Settings
from fleet.store.fleets import Store
from fleet_node.contract.status import Progress
from tests import builders
from tests.rig.octa import machine

A, B = builders.offer("AAAA-AAAA-1", 0.10), builders.offer("BBBB-BBBB-2", 0.12)


def quietly(*_):
    pass


@pytest.fixture
def store(market, monkeypatch):
    monkeypatch.setattr(rentals_module, "POLL_SECONDS", 0.001)
    monkeypatch.setattr(rentals_module, "RELEASE_SECONDS", 1)
    monkeypatch.setattr(octa_api, "_BACKOFF_SECONDS", 0)
    monkeypatch.setattr("fleet.ops.watcher.start", quietly)
    store = Store("default")
    wanted = {"active": True, "started_at": time.time(), "rented_gpus": 1, "confirmed_usd_per_hour": 0.11}
    store.fleets.put(store.create().but(settings=Settings(provider="octa"), **wanted))
    return store


def bring_down(store, forget=False):
    return down(store, [], False, forget, quietly)


def age(store, seconds):
    store.hosts.update("octa-1", lambda host: host.but(rental=host.rental.but(created_at=time.time() - seconds)))


def test_the_intent_is_on_disk_before_the_provider_is_called(store, market):
    seen = []
    market.faults["create"] = [lambda: seen.extend(Store("default").rentals())]
    Rentals(store).rent_all([A], quietly)
    assert market.orders[0]["envs"] == {"FLEET_ID": store.fleet().id, "FLEET_INTENT": seen[0].intent}


@pytest.mark.parametrize("fault", ["hang-up", "garble"])
def test_a_rental_whose_reply_was_lost_is_found_by_its_tags_and_released(store, market, fault):
    market.faults["create"] = [fault]
    others = {
        market.add_session("BBBB-BBBB-2", {}),
        market.add_session("CCCC-CCCC-3", {"FLEET_ID": "another", "FLEET_INTENT": "x"}),
    }
    Rentals(store).rent_all([A], quietly)
    assert store.rentals()[0].id is None and store.usd_per_hour() == 0.1

    assert bring_down(store).left == ["octa-1"]
    assert set(market.sessions) == others and len(market.orders) == 1


def test_a_create_that_never_arrived_counts_until_the_grace_period_is_over(store, market):
    market.faults["create"] = ["lose"]
    Rentals(store).rent_all([A], quietly)
    assert "may still appear" in bring_down(store).remaining[0].problem

    age(store, money.GRACE_SECONDS + 1)
    assert not bring_down(store).remaining and not store.rentals()


def test_a_rental_that_is_listed_late_is_not_forgotten(store, market):
    market.lists_late = True
    Rentals(store).rent_all([A], quietly)
    assert bring_down(store, forget=True).remaining

    market.unlisted.clear()
    assert not bring_down(store).remaining and not market.sessions


def test_an_untagged_rental_on_the_same_machine_is_neither_released_nor_ignored(store, market):
    market.faults["create"] = ["lose"]
    Rentals(store).rent_all([A], quietly)
    market.add_session("AAAA-AAAA-1", {})
    age(store, money.GRACE_SECONDS + 1)
    assert "untagged" in bring_down(store).remaining[0].problem and market.sessions


@pytest.mark.parametrize("route", ["list", "stop"])
def test_a_rental_stays_in_the_ledger_while_the_provider_fails(store, market, route):
    Rentals(store).rent_all([A], quietly)
    market.faults[route] = [(500, "oops")] * 10**5
    assert "not confirmed" in bring_down(store).remaining[0].problem

    market.faults.clear()
    assert not bring_down(store).remaining and not market.sessions


def test_a_rental_deleted_in_the_console_is_done_and_its_cost_is_kept(store, market):
    (rentals := Rentals(store)).rent_all([A], quietly)
    market.sessions[store.rentals()[0].id] |= {"base_price": 10**6, "started_at": (time.time() - 3600) * 1000}
    rentals.refresh()
    market.sessions.clear()
    assert not bring_down(store).remaining
    assert store.usd_spent(time.time()) == pytest.approx(1, abs=0.01)


def test_absence_under_another_key_proves_nothing_unless_the_user_says_so(store, market, monkeypatch):
    (rentals := Rentals(store)).rent_all([A], quietly)
    rentals.refresh()
    market.key, market.sessions = "octa_ak_other", {}
    monkeypatch.setenv("OCTA_API_KEY", market.key)
    assert "another API key" in bring_down(store).remaining[0].problem
    assert not bring_down(store, forget=True).remaining


def test_a_taken_offer_is_replaced_only_within_the_confirmed_price(store, market):
    market.machines = [machine("BBBB-BBBB-2", 0.12)]
    with pytest.raises(FleetError, match="1 GPU could not be rented at the confirmed price"):
        Rentals(store).rent_all([A], quietly)
    assert not store.hosts.all()

    market.machines.append(machine("GGGG-GGGG-7", 0.10))
    market.faults["create"] = [(429, "slow down")]
    Rentals(store).rent_all([A], quietly)
    assert [order["node_number"] for order in market.orders] == ["GGGG-GGGG-7"]


def test_nothing_is_rented_past_the_confirmed_price_or_after_down(store, market):
    with pytest.raises(FleetError, match="nothing more was rented"):
        Rentals(store).rent_all([A, B], quietly)
    bring_down(store)
    with pytest.raises(FleetError, match="brought down"):
        Rentals(store).rent_all([A], quietly)
    assert len(market.orders) == 1


@pytest.fixture
def ready(store):
    rental = Rental(intent="i", offer=builders.offer(usd=1), account="a", created_at=store.fleet().started_at, id="r")
    store.hosts.put(Host(name="octa-1", provider="octa", rental=rental, state="ready"))
    return store


def report_updates(store, updates):
    store.record(
        Observation(name="octa-1", at=0, nodes={"node-1": builders.status(progress=Progress(updates=updates))})
    )


@pytest.mark.parametrize(
    ("settings", "hours"), [({}, 24), ({"for": "2h"}, 2), ({"budget": 30}, 30), ({"budget": 3, "for": "forever"}, 3)]
)
def test_a_limit_dismisses_the_fleet_and_gives_it_time_to_save(ready, settings, hours):
    ready.fleets.set("default", settings=Settings(**settings))
    end = ready.fleet().started_at + hours * 3600
    Limits(ready).enforce(end - 5, 0)
    assert ready.fleet().active and not ready.hosts.get("octa-1").leaving

    Limits(ready).enforce(end + 5, 0)
    host = ready.hosts.get("octa-1")
    assert not ready.fleet().active and host.leaving and host.save_until == end + 5 + money.SAVE_SECONDS


def test_a_rental_that_does_not_learn_is_dismissed_unless_this_machine_is_offline(ready):
    limits = Limits(ready)

    def is_dismissed_at(minutes):
        limits.enforce(time.time(), minutes * 60)
        return ready.hosts.get("octa-1").leaving

    report_updates(ready, 1)
    assert not is_dismissed_at(0)
    report_updates(ready, 2)
    assert not is_dismissed_at(29) and not is_dismissed_at(58)
    ready.fleets.set("default", provider_problem="cannot reach it")
    assert not is_dismissed_at(120)
    ready.fleets.set("default", provider_problem=None)
    assert not is_dismissed_at(149) and is_dismissed_at(150)
