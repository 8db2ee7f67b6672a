"""Renting, replacing and releasing, case by case."""

import pytest

from fleet.errors import JobFailed
from fleet.ops import accounts
from fleet.ops.rentals import Rentals
from fleet.ops.status import stored_status
from fleet.plan import money
from fleet.store.fleets import Store
from tests import builders
from tests.rig.dry_dock import quietly
from tests.rig.markets import Machine

THREE = [Machine("1", 0.10), Machine("2", 0.11), Machine("3", 0.12)]


@pytest.fixture
def dock(dock_at):
    return dock_at(["octa"], THREE)


@pytest.fixture
def market(dock):
    return dock.markets["octa"]


def held(market):
    return sorted(rented.machine.id for rented in market.rentals.values())


def said(dock):
    return " ".join(map(str, [*dock.problems.values(), *stored_status(Store("default")).warnings]))


def lose_a_create(dock, market, fault="lose"):
    """Leaves an intent without an answer in the ledger."""
    market.faults["create"] = [fault]
    (store := Store("default")).fleets.put(store.create().but(active=True, rented_gpus=1, confirmed_usd_per_hour=1))
    Rentals(store).rent(builders.offer("1"), quietly)
    assert store.rentals()[0].id is None and store.usd_per_hour() == 0.1


def test_the_intent_is_on_disk_before_the_provider_is_called(dock, market):
    seen = []
    market.on_create = lambda: seen.extend(dock.in_ledger())
    assert dock.up() == 0
    assert market.orders[0]["envs"] == {"FLEET_ID": Store("default").fleet().id, "FLEET_INTENT": seen[0].intent}


def test_a_create_that_never_arrived_counts_until_the_grace_period_is_over_and_costs_nothing(dock, market):
    lose_a_create(dock, market)
    assert dock.down() == dock.up() == 3 and "may still be billing" in said(dock) and not market.orders
    dock.wait_out_the_grace()
    assert dock.down() == 0 and Store("default").usd_spent(dock.clock.time()) == 0


def test_a_rental_that_is_listed_late_is_not_forgotten(dock, market):
    market.listing_lag = money.GRACE_SECONDS - 10
    lose_a_create(dock, market, "hang-up")
    assert dock.down(forget=True) == 3 and "may still appear" in said(dock)
    dock.wait_out_the_grace()
    assert dock.down() == 0 and not market.rentals


def test_a_rental_that_turns_up_after_its_grace_period_is_released(dock, market):
    market.listing_lag, market.faults["create"] = 3600, ["hang-up"]
    market.on_create = lambda: setattr(market, "listing_lag", 0)
    assert dock.up() == 0 and len(market.rentals) == 2 and len(dock.in_ledger()) == 1
    dock.clock.sleep(3600)
    dock.watch()
    assert list(market.rentals) == [rental.id for rental in dock.in_ledger()] and "turned up" in said(dock)


def test_an_untagged_rental_on_the_same_machine_is_neither_released_nor_ignored(dock, market):
    lose_a_create(dock, market)
    market.add_rental(machine=THREE[0])
    dock.wait_out_the_grace()
    assert dock.down() == 3 and "untagged" in said(dock) and not market.released


@pytest.mark.parametrize("route", ["list", "release"])
def test_a_rental_stays_in_the_ledger_while_the_provider_fails(dock, market, route):
    dock.up()
    market.faults[route] = [(500, "oops")] * 1000
    assert dock.down() == 3 and "not confirmed" in said(dock) and dock.in_ledger()
    market.faults.clear()
    assert dock.down() == 0 and not market.rentals


def test_one_providers_outage_holds_up_no_release_at_another(dock_at):
    dock = dock_at(["octa", "vast"], THREE[:1])
    assert dock.up(gpus=2) == 0
    dock.markets["octa"].faults["any"] = [(503, "down")] * 1000
    assert dock.down() == 3 and list(dock.problems) == ["octa-1"] and not dock.markets["vast"].rentals


def test_a_rental_deleted_in_the_console_is_done_and_its_cost_is_kept(dock, market):
    dock.up()
    next(iter(market.rentals.values())).wire = {"charge_amount": 10**6}
    dock.watch()
    market.rentals.clear()
    assert dock.down() == 0
    assert Store("default").usd_spent(dock.clock.time()) == pytest.approx(1, abs=0.01)


def test_absence_under_another_key_proves_nothing_unless_the_user_says_so(dock, market, monkeypatch):
    dock.up()
    market.key, market.rentals = "octa_ak_other", {}
    monkeypatch.setenv("OCTA_API_KEY", market.key)
    dock.watch()
    assert "no limit can end octa-1" in said(dock)
    assert dock.down() == 3 and "another API key" in dock.problems["octa-1"]
    assert dock.down(forget=True) == 0


@pytest.mark.parametrize(("cap", "others", "rented"), [({}, 0.12, 1), ({}, 0.13, 0), ({"max_price": 0.2}, 0.19, 1)])
def test_a_taken_offer_is_replaced_only_within_the_confirmed_price(dock, market, cap, others, rented):
    market.machines = [Machine("1", 0.10), Machine("2", others)]
    market.faults["offers"], market.faults["create"] = [lambda: market.machines.pop(0)], [(429, "slow down")]
    assert dock.up(**cap) == 1 - rented and held(market) == ["2"] * rented
    assert rented or "no replacement fits the confirmed price of $0.13" in said(dock)


def test_a_bad_machine_is_replaced_and_passed_over_by_every_fleet_for_a_week(dock, market):
    market.machines = [Machine("0", 0.095, real_gpus=0), *THREE]
    assert dock.up() == 0 and held(market) == ["1"] and "it shows 0 of its 1 GPU" in said(dock)
    assert dock.up("second") == 0 and len(market.orders) == 3
    dock.clock.sleep(money.BAD_MACHINE_SECONDS)
    dock.up("third")
    assert market.orders[3]["node_number"] == "0"


def test_a_machine_that_failed_with_one_image_is_tried_with_another(dock, market):
    market.machines = THREE[:1]
    market.on_create = lambda: market.later(30, market.rentals.clear)
    market.boots_at_once = False
    assert dock.up(image="mistyped") == 1 and "the provider dropped it" in said(dock)
    assert dock.up() == 1 and "failed here within a week" in said(dock)
    market.on_create, market.boots_at_once = lambda: None, True
    assert dock.up(image="auto") == 0


def test_a_job_that_fails_anywhere_is_not_tried_on_another_rental(dock, market, monkeypatch):
    def fail(*_):
        raise JobFailed("node-1 failed: SafetensorError")

    monkeypatch.setattr("fleet.ops.bring_up.prepare", fail)
    assert dock.up() == 1 and "the job itself failed" in said(dock)
    assert len(market.orders) == 1 and not market.rentals and not Store("default").bad_machines.all()


def test_replacements_are_bounded(dock, market):
    market.machines = [Machine(str(n), 0.1, real_gpus=0) for n in range(9)]
    assert dock.up() == 1 and "all its replacements" in said(dock)
    dock.watch()
    assert len(market.orders) == 4 and not market.rentals


def test_a_rental_that_is_not_ready_in_time_is_replaced(dock, market):
    market.boots_at_once = False
    market.on_create = lambda: setattr(market, "boots_at_once", True)
    assert dock.up() == 0 and held(market) == ["2"] and "not ready within 15m" in said(dock)


def test_a_rental_that_is_billed_far_above_its_offer_is_replaced(dock_at):
    market = (dock := dock_at(["vast"], THREE)).markets["vast"]
    market.faults["create"] = [lambda: next(iter(market.rentals.values())).wire.update(dph_total=2.0)]
    assert dock.up() == 0 and held(market) == ["2"] and "billed at $2.00 an hour" in said(dock)


@pytest.mark.parametrize("how", ["refused", "no key on the account"])
def test_a_refused_login_stops_renting_and_blames_no_machine(dock, market, how):
    dock.refuse_logins() if how == "refused" else setattr(market, "has_ssh_key", False)
    assert dock.up() == 1 and "rents no other because octa-1 refused the SSH key" in said(dock)
    dock.watch()
    assert len(market.orders) == 1 and not market.rentals and not Store("default").bad_machines.all()


def test_a_refused_login_stops_the_rest_of_the_plan(dock, market, monkeypatch):
    dock.refuse_logins()
    monkeypatch.setattr("fleet.ops.renting._RATE_LIMITED_TRIES", 10_000)
    market.faults["create"] = [None, *[(429, "slow down")] * 10_000]
    assert dock.up(gpus=3) == 1 and "nothing more was rented, because octa-1 refused" in said(dock)
    assert len(market.orders) == 1 and not market.rentals


def test_another_up_rents_only_the_difference_and_releases_the_dearest(dock, market):
    market.machines = [*THREE, Machine("4", 0.5, gpus=2, model="NVIDIA GeForce RTX 3090 Ti")]
    steps = [({"gpus": 2}, "12"), ({"gpus": 5}, "1234"), ({"task": "arithmetic"}, "1234"), ({"gpus": 4}, "124")]
    for flags, machines in [*steps, ({"gpus": 1}, "1")]:
        assert dock.up(**flags) == 0 and held(market) == list(machines), dock.problems
    assert len(market.orders) == 4

    assert dock.up(gpu="3090 ti") == 0 and held(market) == ["4"] and dock.confirmed.needs_consent


def test_a_repeated_up_does_not_raise_the_confirmed_price_or_restart_a_limit(dock):
    dock.up()
    before = Store("default").fleet()
    dock.clock.sleep(3600)
    dock.up()
    assert Store("default").fleet() == before and not dock.confirmed.needs_consent
    dock.down()
    dock.up()
    assert Store("default").fleet().renting_since > before.renting_since + 3600


def test_a_stopped_rental_is_shown_and_replaced_by_up(dock_at):
    market = (dock := dock_at(["quickpod"], THREE)).markets["quickpod"]
    dock.up()
    [stopped] = market.rentals.values()
    stopped.state = "stopped"
    dock.watch()
    assert "its disk still bills" in said(dock)
    assert dock.up() == 0 and held(market) == ["2"]
    assert dock.down() == 0 and not list(dock.home.glob("rentals/*"))


def test_any_spans_the_accounts_that_answer_and_can_pay(dock_at):
    dock = dock_at(["octa", "quickpod", "vast"], THREE)
    octa, quickpod, vast = dock.markets.values()
    octa.machines, octa.balance = [Machine("1", 0.05)], 0.04
    quickpod.faults["offers"] = [(500, "oops")] * 3
    assert dock.up(provider="any", gpus=2) == 0 and held(vast) == ["1", "2"]
    assert [note.split(":")[0] for note in dock.confirmed.notes] == ["quickpod is left out", "octa is left out"]

    octa.balance = 50
    assert dock.up(provider="any", gpus=4) == 0 and (held(octa), held(quickpod)) == (["1"], ["1"])
    assert accounts.configured() == ["octa", "quickpod", "vast"]


def test_the_balance_must_cover_the_other_fleets_too(dock, market):
    market.balance = 0.15
    assert dock.up() == 0
    assert dock.up("second") == 1 and "top it up to $0.22" in dock.problems[""] and len(market.orders) == 1


def test_the_length_of_the_run_decides_between_a_low_price_and_a_low_start(dock, market):
    market.machines = [Machine("1", 0.10, wire={"min_rent_minutes": 600}), Machine("2", 0.11)]
    for flags, machine in (({"for": "1h"}, "2"), ({"for": "auto", "budget": 0.5}, "2"), ({"budget": "auto"}, "1")):
        assert dock.up(**flags) == 0 and held(market) == [machine]
        dock.down()
    market.machines.pop()
    assert dock.up(budget=0.5) == 1 and "minimum rental times" in dock.problems[""]
