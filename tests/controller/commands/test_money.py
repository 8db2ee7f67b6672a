"""`login`, `offers`, `cost` and `sweep`."""

import os
import pty
import termios
import time
from datetime import date, datetime

import pytest

from fleet.market import Rental, Work
from fleet.model import Host
from fleet.ops import accounts, watcher
from fleet.store.fleets import Store
from tests import builders
from tests.rig.markets import Machine
from tests.rig.tools import until


def has_a_rental(market, name="octa", fleet="default", **changes):
    """Both the ledger and the provider know it."""
    store = Store(fleet)
    rented = market.add_rental(market.tags_of(store.create().id, intent := os.urandom(8).hex()))
    values = {"offer": builders.offer(usd=2, provider=name), "created_at": time.time(), "id": rented.id}
    rental = Rental(intent=intent, account=accounts.connect(name).account, **values | changes)
    store.hosts.put(Host(name=f"{name}-1", provider=name, rental=rental))
    return rented


def test_login_checks_the_key_stores_it_privately_and_shows_the_console_step(user, market, ssh_key):
    del user.environment["OCTA_API_KEY"]
    assert "refused the API key" in user.run("login", "octa", typing="octa_ak_wrong\n", code=1).stderr
    assert "no key was given" in user.run("login", "octa", code=2).stderr
    assert "not a marketplace" in user.run("login", market.key, code=2).stderr
    assert not list(user.state.glob("keys/*"))

    shown = user.run("login", "OctaSpace", typing=f"\ufeff {market.key}\r\n").stdout

    assert "$50.00" in shown and ssh_key.with_suffix(".pub").read_text().split()[1] in shown
    assert (user.state / "keys/octa.json").stat().st_mode & 0o777 == 0o600
    del user.environment["OCTA_API_URL"]
    assert user.json("cost")["accounts"][0]["balance_usd"] == 50
    (user.folder / ".env").write_text("OCTA_API_URL=http://127.0.0.1:9\n")
    assert "is not sent to" in user.run("offers", code=2).stderr
    assert market.key not in user.transcript


def test_an_address_in_dotenv_is_sent_only_the_key_beside_it(user, market, unwatched):
    has_a_rental(market)
    address = f"OCTA_API_URL={user.environment.pop('OCTA_API_URL')}\n"
    (user.folder / ".env").write_text(f"{address}FLEET_FROM_DOTENV=OCTA_API_KEY\n")
    assert "export OCTA_API_URL" in user.run("offers", code=2).stderr
    assert "export OCTA_API_URL" in user.run("down", "--yes", code=3).stderr and market.rentals
    del user.environment["OCTA_API_KEY"]
    assert "export OCTA_API_URL" in user.run("login", "octa", typing=market.key, code=2).stderr
    assert not market.calls

    (user.folder / ".env").write_text(f"{address}OCTA_API_KEY={market.key}\n")
    user.run("down", "--yes")
    assert not market.rentals


def test_login_does_not_echo_a_typed_key(user, open_market):
    market = open_market("vast", [])
    user.environment["VAST_API_KEY"] = "an0older0key"
    keyboard, terminal = pty.openpty()
    asked = user.start("login", "vast", stdin=terminal)
    until(lambda: not termios.tcgetattr(terminal)[3] & termios.ECHO, "it asks")
    os.write(keyboard, f"{market.key}\n".encode())
    out, err = asked.communicate()
    os.write(terminal, b"end")
    assert asked.returncode == 0 and "VAST_API_KEY holds another key" in err
    assert market.key not in out + err + os.read(keyboard, 9999).decode()


@pytest.mark.usefixtures("unwatched")
def test_login_keeps_the_only_key_that_can_release_a_rental(user, market):
    user.run("login", "octa")
    rented = has_a_rental(market)
    market.key, market.rentals = "octa_ak_other", {}
    assert "the stored key was kept" in user.run("login", "octa", typing=market.key, code=2).stderr
    market.rentals = {rented.id: rented}  # so it is a new key of the same account
    user.run("login", "octa", typing=market.key)


def test_offers_span_the_accounts_cheapest_first_and_can_be_filtered(user, market, open_market):
    open_market("vast", [Machine("7", 0.05, model="NVIDIA [red]\x1b[2J A4000", vram_mib=16376)])
    open_market("runpod", []).faults["offers"] = [(503, "down")] * 3

    def found(*options):
        return [offer["id"][:1] for offer in user.json("offers", *options)]

    result = user.run("offers")
    assert "[red]\ufffd[2J A4000" in result.stdout and max(map(len, result.stdout.splitlines())) <= 80
    assert "runpod is left out" in result.stderr and "1 offer with a card or driver too old" in result.stderr
    [cheapest, *_] = listed = user.json("offers")
    assert [offer["id"][:1] for offer in listed] == list("7ABCD")
    assert cheapest["usd_per_hour"] == pytest.approx(0.05 + cheapest["disk_gb"] * 1e-4)
    assert set(cheapest) >= {"provider", "id", "gpu_model", "gpus", "vram_mib", "usd_per_hour"}
    assert found("--min-vram", "24GB", "--max-price", "0.3", "--gpu", "3090") == list("ABC")
    assert found("--gpus", 2) == ["C"]
    del user.environment["VAST_API_KEY"]
    assert found("--provider", "vast.ai") == ["7"]
    assert "only marketplaces" in user.run("offers", "--provider", "ssh", code=2).stderr


@pytest.mark.usefixtures("unwatched")
def test_cost_is_given_by_fleet_host_and_day(user, market):
    assert "Nothing has been rented" in user.run("cost").stdout
    late_evening = datetime(2027, 1, 1, 23).timestamp()
    ended = {"created_at": late_evening, "charged_usd": 6, "charged_at": late_evening + 4 * 3600}
    has_a_rental(market, fleet="old", work={"node-1.1": Work(step=9, tokens=3_000_000)}, **ended)
    Store("old").end_rental("octa-1", late_evening + 4 * 3600)
    has_a_rental(market, created_at=time.time() - 3600)

    report = user.json("cost")

    live, old = (fleet["hosts"][0] for fleet in report["fleets"])
    assert (old["name"], old["usd_spent"], old["source"], old["usd_per_million_tokens"]) == ("octa-1", 6, "provider", 2)
    assert (live["usd_spent"], live["source"], live["tokens"]) == (pytest.approx(2, abs=0.1), "estimate", None)
    assert sum(day["usd_spent"] for day in report["days"]) == pytest.approx(report["usd_spent"], abs=1e-5)
    assert [(one["usd_per_hour"], one["hours_left"]) for one in report["accounts"]] == [(2, 25)]
    days = [
        (date.fromisoformat(day["day"]).day, day["usd_spent"]) for day in user.json("cost", "--name", "old")["days"]
    ]
    assert days == [(1, 1.5), (2, 4.5)]
    market.faults["account"] = [(400, "not now")]
    assert "the balance is unknown" in user.run("cost").stdout


@pytest.mark.parametrize("name", ["octa", "quickpod", "vast", "runpod"])
@pytest.mark.usefixtures("unwatched")
def test_sweep_releases_only_orphans_of_known_fleets_until_it_is_told_otherwise(user, open_market, monkeypatch, name):
    market = open_market(name, [])
    live, anothers = has_a_rental(market, name), market.add_rental("another tool's")
    orphan = market.add_rental(market.tags_of(Store("default").fleet().id, "0" * 16))
    lost, laptops = (market.add_rental(market.tags_of(letter * 12, "0" * 16)) for letter in "ab")

    def swept(*options):
        return {stray["id"]: stray["state"] for stray in user.json("sweep", *options)["rentals"]}

    unknown = {lost.id: "unknown-fleet", laptops.id: "unknown-fleet"}
    assert swept("--dry-run") == unknown | {orphan.id: "orphan"} and not market.released
    assert swept() == unknown | {orphan.id: "released"}
    assert swept("--release", "a" * 12) == unknown | {lost.id: "released"}
    assert set(market.rentals) == {live.id, anothers.id, laptops.id} and market.released == {orphan.id, lost.id}


@pytest.mark.usefixtures("unwatched")
def test_sweep_exits_3_unless_it_knows_that_nothing_is_left(user, market):
    has_a_rental(market)
    orphan = market.add_rental(market.tags_of(id := Store("default").fleet().id, "0" * 16))
    assert "`fleet down` saves it first" in user.run("sweep", "--release", id, code=2).stderr
    assert "no rental carries" in user.run("sweep", "--release", "mistyped", code=2).stderr
    market.faults["list"] = [(400, "not now")]
    assert "octa was not swept" in user.run("sweep", code=3).stderr
    market.faults["release"] = [(400, "not now")]
    said = user.run("sweep", code=3).stderr
    assert f"{orphan.id} may still be billing" in said and "fleet default is billing" in said


@pytest.mark.usefixtures("unwatched")
def test_sweep_finishes_a_down_that_was_killed(user, market):
    has_a_rental(market)
    Store("default").hosts.set("octa-1", leaving=True)
    market.faults["release"] = [(400, "not now")]
    assert "octa-1 of fleet default may still be billing" in user.run("sweep", code=3).stderr
    user.run("sweep")
    assert not market.rentals


def test_status_is_loud_without_a_watcher_and_names_other_bills(user, market):
    has_a_rental(market)
    has_a_rental(market, fleet="other")
    del user.environment["OCTA_API_KEY"]
    shown = user.run("status").stdout
    assert "THE WATCHER IS NOT RUNNING" in shown and "fleet other is billing $2.00 an hour" in shown
    assert "ITS WATCHER IS NOT RUNNING" in " ".join(shown.split())


def test_any_command_revives_a_watcher_but_only_with_a_key_that_can_release(user, market):
    rented = has_a_rental(market, created_at=time.time() - 25 * 3600)
    (store := Store("default")).fleets.set("default", active=True)
    key, market.key, market.rentals = market.key, "octa_ak_other", {}
    user.environment["OCTA_API_KEY"] = market.key
    assert "another API key" in user.json("status")["warnings"][0] and not watcher.is_alive(store)

    user.environment["OCTA_API_KEY"], market.key, market.rentals = key, key, {rented.id: rented}
    user.run("identity", "list", "--name", "another")
    until(lambda: not market.rentals, "the revived watcher has enforced the limit")
