"""What is particular to one marketplace."""

import json

import pytest

from fleet.errors import BadInput, ProviderError, Refused, Stillborn
from fleet.ops import accounts
from tests.builders import order
from tests.rig.markets import Machine
from tests.rig.markets.quickpod import STOCK_TEMPLATE


def recording(recorded, name):
    return json.loads((recorded / "octaspace" / f"{name}.json").read_text())


def test_octas_recorded_offers_are_read(market, recorded):
    market.canned["offers"] = 200, recording(recorded, "services_compute")
    offers = accounts.connect("octa").offers()
    found = [(o.id, o.gpus, o.vram_mib, o.cuda_major, o.min_minutes, o.usd_per_hour) for o in offers]
    assert found == [("3HW9-P6TR-8", 1, 24576, 13, 10, 0.1), ("7KQ4-M2XD-4", 3, 24576, 13, 0, 0.0001)]
    assert (offers[0].down_mbps, offers[0].reliability) == (222, pytest.approx(0.92, abs=0.001))


def test_octas_recorded_rentals_are_read(market, recorded):
    names = ("session_compute_starting", "session_compute_ready", "session_compute_ssh_proxy")
    market.canned["list"] = 200, [recording(recorded, name) for name in names]
    starting, without_ssh, proxied = accounts.connect("octa").rentals()
    assert (starting.address, starting.progress, starting.trouble) == (None, "Prepare node", None)
    assert (without_ssh.address, without_ssh.trouble) == (None, "no-ssh")
    assert proxied.address.model_dump() == {"host": "proxy.example.com", "user": "root", "port": 30232}


def test_octas_simulator_uses_only_recorded_fields(market, recorded):
    real, simulated = recording(recorded, "services_compute")[0], market.offer(market.machines[0])
    assert set(simulated) <= set(real) and set(simulated["gpus"][0]) == set(real["gpus"][0])
    assert set(market.session(market.add_rental())) <= set(recording(recorded, "session_compute_starting"))
    assert set(market.account(None)[1]) == set(recording(recorded, "account_balance"))


def test_an_octa_rental_has_ssh_and_no_file_manager(market):
    (octa := accounts.connect("octa")).rent(order(octa.offers()[0]))
    assert [(one["fm"], one["ssh"], one["disk_size"]) for one in market.orders] == [(False, True, 30)]


def test_quickpod_takes_a_login_token_on_its_other_routes(open_market, monkeypatch):
    market = open_market("quickpod", [Machine("1", 0.1)])
    market.key = "a.console.token"
    monkeypatch.delenv("QUICKPOD_API_KEY")
    monkeypatch.setenv("QUICKPOD_TOKEN", market.key)
    market.canned["account"] = 200, {"user": {"credit": "12.5"}}
    quickpod = accounts.connect("quickpod")
    id = quickpod.rent(order(quickpod.offers()[0]))
    assert quickpod.balance_usd() == 12.5 and quickpod.rentals()[0].id == id and quickpod.release(id)


def test_quickpod_rents_from_the_stock_template_or_the_users_own_and_never_a_strangers(open_market):
    market = open_market("quickpod", [Machine("1", 0.1), Machine("2", 0.1)])
    quickpod = accounts.connect("quickpod")
    one, two = quickpod.offers()
    with pytest.raises(Refused, match="no private template of yours for me/cuda-node:1"):
        quickpod.check_image("me/cuda-node:1")
    market.own_templates = [{"template_uuid": "mine", "image_path": "me/cuda-node:1", "is_public": False}]
    quickpod.rent(order(one))
    quickpod.rent(order(two, "me/cuda-node:1"))
    assert [one["template_uuid"] for one in market.orders] == [STOCK_TEMPLATE["template_uuid"], "mine"]


def test_quickpods_unsafe_and_absent_machines_are_left_out_in_either_spelling(open_market):
    wires = [
        {"_machines": {"allow_privileged_access": True}},
        {"_machines": {"online": False}},
        {"occupied": True},
        {"_machines": None, "reliability": "80", "max_cuda": ""},
    ]
    open_market("quickpod", [Machine(str(index), 0.1, wire=wire) for index, wire in enumerate(wires)])
    assert [(o.id, o.reliability, o.cuda_major) for o in accounts.connect("quickpod").offers()] == [("3", 0.8, 0)]


def test_a_quickpod_key_without_the_scope_to_destroy_is_not_a_pod_that_is_gone(open_market):
    open_market("quickpod", []).faults["release"] = [(403, "missing scope pods:write")]
    with pytest.raises(Refused, match="pods:write"):
        accounts.connect("quickpod").release("id")


def test_a_failed_vast_create_names_the_instance_that_it_left(open_market):
    market = open_market("vast", [Machine("1", 0.1, wire={"rentable": False})])
    with pytest.raises(Stillborn) as raised:
        (vast := accounts.connect("vast")).rent(order(vast.offers()[0]))
    assert [raised.value.id] == list(market.rentals)


def test_vasts_short_searches_are_joined_and_half_a_list_is_no_list(open_market):
    market = open_market("vast", [Machine(str(index), 0.1 + index // 3 / 1000) for index in range(1200)])
    vast = accounts.connect("vast")
    assert len(vast.offers()) == 1200 and market.calls.count("offers") == 3
    for _ in range(30):
        market.add_rental()
    market.faults["list"] = [None, *[(500, "oops")] * 3]
    with pytest.raises(ProviderError):
        vast.rentals()


def test_runpod_offers_a_type_as_often_as_its_stock_suggests(open_market):
    sliced = Machine("9", 0.01, model="NVIDIA RTX PRO 6000 MIG 1g.24gb")
    open_market("runpod", [*(Machine(str(index), 0.2) for index in range(5)), sliced])
    assert [(offer.stock, offer.machine) for offer in accounts.connect("runpod").offers()] == [(4, None)]


@pytest.mark.parametrize(
    ("name", "path", "text"),
    [
        ("octa", "config/octa/next.yaml", "api_key: octa_ak_saved"),
        ("quickpod", "config/quickpod-cli/config.json", '{"token": "octa_ak_saved", "output": "table"}'),
        ("vast", "config/vastai/vast_api_key", "octa_ak_saved\n"),
        ("vast", ".vast_api_key", "\ufeffocta_ak_saved\r\n"),
        ("runpod", ".runpod/config.toml", '[default]\napi_key = "octa_ak_saved"'),
        ("runpod", ".runpod/config.toml", 'apikey = "octa_ak_saved"'),
    ],
)
def test_the_key_of_a_providers_own_tool_is_found(tmp_path, monkeypatch, name, path, text):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "config/octa").mkdir(parents=True)
    (tmp_path / "config/octa/config.yaml").write_text("api_key: legacy-token")
    assert accounts.configured() == []
    with pytest.raises(BadInput, match=f"fleet login {name}"):
        accounts.connect(name)
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / path).write_text(text)
    assert accounts.configured() == [name] and accounts.find_key(name)[1] == "octa_ak_saved"
