"""`up` as far as the plan, and what becomes of rentals that never boot."""

import json
import os
import pty
import select
import shutil
import signal

import pytest

from tests.rig.hosts import stand_in_nvidia_smi
from tests.rig.markets import Machine
from tests.rig.tools import until

OCTA = ["up", "--provider", "octa"]


def test_a_dry_run_gives_the_cheapest_plan_and_changes_nothing(user, market):
    plan = user.json(*OCTA, "--gpus", 4, "--dry-run")

    assert [one["id"] for one in plan["rent"]] == ["AAAA-AAAA-1", "BBBB-BBBB-2", "CCCC-CCCC-3"]
    assert set(plan["rent"][0]) >= {"provider", "id", "gpu_model", "gpus", "vram_mib", "usd_per_hour"}
    assert plan["usd_per_hour"] == pytest.approx(sum(one["usd_per_hour"] for one in plan["rent"]))
    assert [node["host"] for node in plan["nodes"]] == ["octa-1", "octa-2", "octa-3", "octa-3"]
    assert {(node["gpu"], node["model"][:12]) for node in plan["nodes"]} == {
        ("NVIDIA GeForce RTX 3090", "Qwen/Qwen2.5")
    }
    assert not market.orders and user.json("list") == []


def test_owned_cards_come_first_and_flags_beat_the_file(user, market):
    user.has_program("nvidia-smi", stand_in_nvidia_smi([("Tesla T4", 15360, 15000, 7.5), ("A5000", 24564, 900, 8.6)]))
    (user.folder / "fleet.yaml").write_text("provider: local, octa\ngpus: 9\ndry-run: yes\n")

    plan = user.json("up", "--gpus", 2)

    assert [(node["host"], node["precision"]) for node in plan["nodes"]] == [("local", "fp16"), ("octa-1", "bf16")]


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        (["--gpus", 40], 1, "40 GPUs must be rented, and the market has 5"),
        (["--max-price", "$0.05"], 1, "above --max-price"),
        (["--model", "./nowhere"], 2, "no such folder"),
        (["--model", "some/model"], 1, "cannot get some/model from the Hugging Face Hub"),
        ([], 1, "cannot get Qwen/Qwen2.5-"),
        (["--gpus", "four"], 2, "--gpus 'four'"),
        (["--ssh-key", "missing"], 2, "no such file"),
        (["--runtime", "docker"], 2, "is for hosts given by --host"),
    ],
)
def test_a_refusal_comes_before_anything_is_rented(user, market, options, code, message):
    assert message in user.run(*OCTA, *options, "--yes", code=code).stderr
    assert not market.orders and user.json("list") == []


def test_a_model_too_large_for_the_market_is_refused_with_what_would_fit(user, market, tiny_model):
    folder = shutil.copytree(tiny_model, user.folder / "large")
    config = json.loads((folder / "config.json").read_text())
    large = {"hidden_size": 8192, "intermediate_size": 32768, "num_hidden_layers": 100}
    (folder / "config.json").write_text(json.dumps(config | large))

    assert "B-Instruct would fit" in user.run(*OCTA, "--model", "large", "--yes", code=1).stderr
    assert not market.orders


def test_the_account_is_checked_first(user, market, tiny):
    market.balance = 0.01
    assert "top it up" in user.run(*OCTA, *tiny, "--yes", code=1).stderr
    market.balance = 50
    user.environment["OCTA_API_KEY"] = "octa_ak_wrong"
    assert "refused the API key" in user.run(*OCTA, *tiny, "--yes", code=1).stderr
    del user.environment["OCTA_API_KEY"]
    assert "set OCTA_API_KEY" in user.run(*OCTA, *tiny, "--yes", code=2).stderr
    (user.folder / ".env").write_text(f"OCTA_API_KEY={market.key}\n")
    (user.home / ".ssh/id_ed25519").unlink()
    assert "no SSH key" in user.run(*OCTA, *tiny, "--yes", code=1).stderr
    assert not market.orders


def test_nothing_is_rented_without_a_yes(user, market, tiny):
    assert "--yes" in user.run(*OCTA, *tiny, code=2).stderr

    keyboard, terminal = pty.openpty()
    asked = user.start(*OCTA, *tiny, stdin=terminal)
    os.write(keyboard, b"\n")
    _, shown = asked.communicate()
    assert asked.returncode == 1 and "Price: $0.10 an hour" in shown and "in 24h" in shown and "[y/N]" in shown
    assert not market.orders


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_an_up_ended_in_the_middle_of_a_create_leaves_nothing_after_down(user, market, tiny, how):
    market.faults["create"] = [None, lambda: (up.send_signal(how), up.wait())]
    up = user.start(*OCTA, "--gpus", 4, "--yes", *tiny)
    _, said = up.communicate()
    assert how == signal.SIGKILL or (up.returncode == 130 and "is billing" in said)
    assert len(market.rentals) == len(user.json("status")["hosts"]) == 2

    user.run("down")
    assert not market.rentals and len(market.orders) == 2


def test_two_ups_rent_once_and_down_overtakes_them(user, market, tiny):
    ups = [user.start(*OCTA, "--gpus", 2, "--yes", *tiny) for _ in range(2)]
    until(lambda: len(market.rentals) == 2, "both are rented")
    said = dict.fromkeys(ups, b"")

    def waiting_for_the_lock():
        for up in ups:
            if select.select([up.stderr], [], [], 0)[0]:
                said[up] += os.read(up.stderr.fileno(), 9999)
        return [up for up in ups if said[up].endswith(b"with this fleet\n")]

    [second] = until(waiting_for_the_lock, "one waits for the other")
    second.kill()

    user.run("down")

    for up in ups:
        up.communicate()
    assert all(up.returncode for up in ups)
    assert not market.rentals and len(market.orders) == 2


def test_down_exits_3_while_a_rental_may_be_billing_and_the_watcher_ends_it(user, market, tiny):
    up = user.start(*OCTA, "--yes", *tiny)
    until(lambda: market.rentals, "it is rented")
    up.kill()
    up.communicate()
    assert "default is billing" in user.run("down", "--name", "mistyped", code=2).stderr
    market.faults["release"] = [(400, "not now")] * 1000

    result = user.run("down", code=3)

    assert f"octa-1 (rental {next(iter(market.rentals))}) may still be billing" in result.stderr
    market.faults.clear()
    until(lambda: user.json("list")[0]["state"] == "down", "the watcher has released it")
    assert not market.rentals


@pytest.mark.parametrize(("usd", "rented", "sharing"), [(0.135, {"A", "C"}, "direct"), (0.16, {"A", "B"}, "bridge")])
def test_a_small_premium_buys_one_open_port_and_the_plan_says_how_groups_will_travel(
    user, open_market, usd, rented, sharing
):
    open_market("octa", [Machine("A", 0.10), Machine("B", 0.12), Machine("C", usd, wire={"free_ports": 20})])
    plan = user.json(*OCTA, "--gpus", 2, "--dry-run")
    assert ({one["id"] for one in plan["rent"]}, plan["sharing"]) == (rented, sharing)
    said = user.run(*OCTA, "--gpus", 2, "--dry-run").stdout
    assert ("groups pass between hosts only while" in said) == (sharing == "bridge")
    assert [one["id"] for one in user.json(*OCTA, "--gpus", 1, "--dry-run")["rent"]] == ["A"]
