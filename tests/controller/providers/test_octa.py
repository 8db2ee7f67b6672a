import json

import pytest

from fleet.errors import BadInput, OfferGone, ProviderError, Refused
from fleet.providers import connect, octa_api
from tests.builders import offer
from tests.rig.octa import machine


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(octa_api, "_BACKOFF_SECONDS", 0)


def recording(recorded, name):
    return json.loads((recorded / "octaspace" / f"{name}.json").read_text())


def test_recorded_offers_are_read(market, recorded):
    market.machines = recording(recorded, "services_compute")
    found = [(o.id, o.gpus, o.vram_mib, o.cuda_major, o.min_minutes, o.usd_per_hour) for o in connect("octa").offers()]
    assert found == [("3HW9-P6TR-8", 1, 24576, 13, 10, 0.1), ("7KQ4-M2XD-4", 3, 24576, 13, 0, 0.0001)]


def test_recorded_rentals_are_read(market, recorded):
    names = ("session_compute_starting", "session_compute_ready", "session_compute_ssh_proxy")
    market.sessions = {name: recording(recorded, name) for name in names}
    starting, without_ssh, proxied = connect("octa").rentals()
    assert (starting.address, starting.progress) == (None, "Prepare node")
    assert without_ssh.address is None and "SSH key" in without_ssh.progress
    assert proxied.address.model_dump() == {"host": "proxy.example.com", "user": "root", "port": 30232}


def test_the_simulator_uses_only_recorded_fields(market, recorded):
    real, simulated = recording(recorded, "services_compute")[0], market.machines[0]
    assert set(simulated) <= set(real) and set(simulated["gpus"][0]) == set(real["gpus"][0])
    session = market.sessions[market.add_session("AAAA-AAAA-1", {})]
    assert set(session) <= set(recording(recorded, "session_compute_starting"))
    assert set(market.account(None)[1]) == set(recording(recorded, "account_balance"))


def test_an_odd_machine_does_not_hide_the_market(market):
    market.machines = [machine("A", 0.1, base_price=None), machine("B", 0.1, cuda_version="null"), machine("C", 0.1)]
    assert [(one.id, one.cuda_major) for one in connect("octa").offers()] == [("B", 0), ("C", 13)]


def test_a_rental_is_tagged_and_has_no_file_manager(market):
    id = connect("octa").rent(offer("AAAA-AAAA-1", disk_gb=30), "ubuntu:24.04", "fleet", "intent")
    [listing], [order] = connect("octa").rentals(), market.orders
    assert (listing.id, listing.fleet_id, listing.intent) == (id, "fleet", "intent")
    assert (order["fm"], order["ssh"], order["disk_size"]) == (False, True, 30)
    with pytest.raises(OfferGone):
        connect("octa").rent(offer("AAAA-AAAA-1"), "ubuntu:24.04", "fleet", "another")


@pytest.mark.parametrize("fault", ["hang-up", "garble", "lose", (503, "Service is temporarily unavailable")])
def test_a_create_is_never_repeated_and_never_taken_for_a_refusal(market, fault):
    market.faults["create"] = [fault, (400, "it was sent again")]
    with pytest.raises(ProviderError) as raised:
        connect("octa").rent(offer("AAAA-AAAA-1"), "image", "fleet", "intent")
    assert not isinstance(raised.value, Refused) and market.faults["create"]


def test_reads_are_repeated_and_a_failed_listing_is_not_an_empty_one(market):
    market.faults["list"] = [(429, "slow down"), "garble"]
    assert connect("octa").rentals() == []
    market.faults["list"] = ["hang-up"] * 3
    with pytest.raises(ProviderError):
        connect("octa").rentals()


def test_an_address_that_could_be_read_as_an_option_is_dropped(market):
    session = market.sessions[market.add_session("AAAA-AAAA-1", {})]
    session |= {"status": "ready", "ssh": {"direct": {"host": "-oProxyCommand=x", "port": 22, "user": "root"}}}
    assert connect("octa").rentals()[0].address is None


def test_a_key_that_the_service_echoes_is_not_shown(market):
    market.faults["account"] = [(400, f"bad header Bearer {market.key}")]
    with pytest.raises(Refused) as raised:
        connect("octa").balance_usd()
    assert market.key not in str(raised.value)


def test_the_key_comes_from_octaspaces_own_file_unless_it_is_an_old_token(tmp_path):
    (folder := tmp_path / "config/octa").mkdir(parents=True)
    (folder / "config.yaml").write_text("api_key: legacy-token")
    with pytest.raises(BadInput, match="needs an API key"):
        octa_api.credentials()
    (folder / "next.yaml").write_text("api_key: octa_ak_new")
    assert octa_api.credentials()[1] == "octa_ak_new"
