"""What every provider must do, against its simulator."""

import traceback

import pytest

from fleet.environment import MARKETS
from fleet.errors import BadInput, OfferGone, ProviderError, RateLimited, Refused
from fleet.ops import accounts
from fleet.providers import PROVIDERS, api
from tests.builders import order
from tests.rig.markets import SIMULATORS, Machine
from tests.rig.markets.server import SPOILS
from tests.rig.tools import until


@pytest.fixture(params=MARKETS)
def name(request):
    return request.param


@pytest.fixture
def market(name, open_market):
    four = Machine("2002", 0.8, gpus=2, model="NVIDIA GeForce RTX 4090")
    return open_market(name, [Machine("1001", 0.1), four, Machine("3003", 0.01, model="AMD Radeon RX 7900")])


@pytest.fixture
def provider(name, market):
    return accounts.connect(name)


@pytest.fixture
def first(provider):
    return order(min(provider.offers(), key=lambda offer: offer.usd_per_hour))


@pytest.fixture
def impatient(name, monkeypatch):
    """A provider that gives up soon on a reply that is held back, and a patient one otherwise."""

    def connect(fault):
        monkeypatch.setattr(api, "TIMEOUT_SECONDS", 0.1 if fault == "delay" else 30)
        return accounts.connect(name)

    return connect


def test_every_marketplace_has_a_client_and_a_simulator():
    assert MARKETS == tuple(PROVIDERS) == tuple(SIMULATORS)


def test_offers_are_nvidias_in_common_units(name, provider):
    one, two = sorted(provider.offers(), key=lambda offer: offer.usd_per_hour)
    assert [(o.provider, o.gpus, o.vram_mib) for o in (one, two)] == [(name, 1, 24576), (name, 2, 24576)]
    assert "3090" in one.gpu_model and one.cuda_major >= 12 and 16 * 1024 < one.ram_mib < 128 * 1024
    assert (one.usd_per_hour, two.usd_per_hour) == (0.1, 0.8)
    assert one.disk_usd_per_gb_hour == pytest.approx(1e-4, rel=0.4) and 100 < one.free_disk_gb <= 500
    assert one.reliability is None or 0.98 < one.reliability < 1


def test_prices_need_no_account_and_all_else_does(name, market):
    assert len(PROVIDERS[name](market.url, None).offers()) == 2
    with pytest.raises(Refused, match="refused the API key"):
        PROVIDERS[name](market.url, f"{market.key}x").rentals()


def test_an_odd_offer_does_not_hide_the_market(market, provider):
    market.machines[1].wire = dict.fromkeys(["base_price", "hourly_cost", "gpu_ram", "memoryInGb"], "null")
    assert [offer.gpus for offer in provider.offers()] == [1]


def test_a_rental_is_tagged_boots_and_is_released_once_or_twice(market, provider, first):
    assert provider.balance_usd() == 50 and provider.rentals() == []
    id = provider.rent(first)
    [listing] = provider.rentals()
    assert (listing.id, listing.fleet_id, listing.intent, listing.address) == (id, first.fleet_id, first.intent, None)
    assert listing.usd_per_hour in (None, pytest.approx(first.offer.usd_per_hour)) and not provider.is_gone(id)

    market.rentals[id].state, market.rentals[id].port = "running", 2222
    [listing] = provider.rentals()
    assert (listing.address.host, listing.address.port, listing.trouble) == ("127.0.0.1", 2222, None)
    assert listing.address.user == (id if first.offer.login == "gateway" else "root")

    assert provider.release(id)
    until(lambda: provider.is_gone(id), "it is gone")
    assert not market.rentals and provider.rentals() == [] and not provider.release(id)


@pytest.mark.parametrize("is_wanted", [True, False])
def test_the_swarms_port_is_mapped_only_where_it_is_ordered(market, provider, is_wanted):
    market.machines[0].wire = dict.fromkeys(["free_ports", "ports_count", "direct_port_count"], 50)
    offer = min(provider.offers(), key=lambda offer: offer.usd_per_hour)
    assert offer.has_door
    rented = market.rentals[provider.rent(order(offer.but(has_door=is_wanted)))]
    rented.state, rented.port = "running", 2222
    [listing] = provider.rentals()
    assert (listing.door and (listing.door.host, listing.door.port)) == (("127.0.0.1", 9) if is_wanted else None)


def test_a_taken_offer_and_an_empty_account_are_told_apart(market, provider, first):
    market.balance = 0
    with pytest.raises(Refused) as raised:
        provider.rent(first)
    assert not isinstance(raised.value, OfferGone) and not market.rentals
    market.balance = 50
    provider.rent(first)
    with pytest.raises(OfferGone):
        provider.rent(first)


@pytest.mark.parametrize("fault", [*SPOILS, (500, "oops"), (503, "later"), (200, "Something went wrong")], ids=str)
def test_a_create_is_never_repeated_and_never_taken_for_a_refusal(market, first, impatient, fault):
    market.faults["create"] = [fault]
    with pytest.raises(ProviderError) as raised:
        impatient(fault).rent(first)
    assert not isinstance(raised.value, Refused) and market.calls.count("create") <= 1


@pytest.mark.parametrize("fault", [*SPOILS, (500, "oops"), (200, "Something went wrong"), (404, "no")], ids=str)
def test_a_failed_read_is_not_an_empty_list_or_balance(market, impatient, fault):
    for route, read in (("list", impatient(fault).rentals), ("account", impatient(fault).balance_usd)):
        market.faults[route] = [fault] * 3
        with pytest.raises(ProviderError):
            read()


def test_reads_and_releases_outlast_rate_limits_and_creates_report_them(market, provider, first):
    market.faults["create"] = [(429, "slow down")]
    with pytest.raises(RateLimited):
        provider.rent(first)
    id = provider.rent(first)
    market.faults["list"], market.faults["release"] = [(429, ""), "garble", (429, "")], [(429, ""), (500, "")]
    assert len(provider.rentals()) == 1 and provider.release(id)


def test_all_of_a_long_list_is_read_and_only_fleets_names_are_tags(market, provider):
    names = [None, "null", "fleet-mine", f"my fleet-{'a' * 12}-{'0' * 16}", *(f"job {n}" for n in range(60))]
    ids = {market.add_rental(name).id for name in names}
    listings = provider.rentals()
    assert {listing.id for listing in listings} == ids
    assert {(listing.fleet_id, listing.intent) for listing in listings} == {(None, None)}


def test_a_stopped_rental_is_still_listed_and_is_destroyed(name, market, provider, first):
    rented = market.rentals[provider.rent(first)]
    rented.state = "stopped"
    assert [listing.trouble for listing in provider.rentals()] == [None if name == "octa" else "stopped"]
    assert not provider.is_gone(rented.id) and provider.release(rented.id)
    until(lambda: not provider.rentals(), "it is gone")


def test_an_address_that_could_be_read_as_an_option_is_dropped(market, provider):
    host, rented = "-oProxyCommand=x", market.add_rental()
    rented.state, rented.port = "running", 22
    rented.wire = {
        "ssh": {"direct": {"host": host, "port": 22, "user": "root"}},
        "public_ipaddr": host,
        "runtime": {"ports": [{"ip": host, "isIpPublic": True, "privatePort": 22, "publicPort": 22}]},
    }
    assert provider.rentals()[0].address is None


def test_no_error_or_listing_shows_a_secret(market, provider):
    rented = market.add_rental()
    shown = repr(provider.rentals())
    rented.wire = dict.fromkeys(["uuid", "id", "Names"], f"../{rented.secret}")  # an unreadable entry
    echo = f"bad header {market.key} for -----BEGIN OPENSSH PRIVATE KEY-----\n{rented.secret}"
    for faults in ([], ["garble"] * 3, [(400, echo)], [(200, echo)] * 3):
        market.faults["list"] = faults
        with pytest.raises(ProviderError) as raised:
            provider.rentals()
        shown += "".join(traceback.format_exception(raised.value))
    assert "bad header" in shown and market.key not in shown and rented.secret not in shown


@pytest.mark.parametrize("key", ["two words", "line\nbreak", "ключ"])
def test_a_malformed_key_is_refused_without_being_shown(name, market, key):
    with pytest.raises(BadInput) as raised:
        PROVIDERS[name](market.url, market.key + key)
    assert market.key not in str(raised.value)
