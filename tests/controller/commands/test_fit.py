"""How fleet fits among other tools: editors, shells, Ansible, Python and pipes."""

import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import psutil
import pytest
import yaml

from fleet import api, config
from fleet.store import snapshots
from fleet.store.fleets import Store
from tests.rig.crowd import start_crowd
from tests.rig.hosts import make_key
from tests.rig.tools import until

BIN = Path(sys.executable).parent


def test_init_writes_a_file_whose_every_line_works_and_never_replaces_one(user):
    assert user.json("init") == {"files": ["fleet.yaml", "fleet.schema.json"]}
    path = user.folder / "fleet.yaml"
    assert config.from_file(path) == {}
    path.write_text(text := re.sub(r"(?m)^#(?=\w|  )", "", path.read_text()))
    settings = config.apply(config.from_file(path), config.Settings())
    assert (settings.gpus, settings.train.learning_rate, settings.time_limit) == (4, 1e-5, 8 * 3600)

    assert user.json("init") == {"files": ["fleet.schema.json"]} and path.read_text() == text
    schema = json.loads((user.folder / "fleet.schema.json").read_text())
    jsonschema.validate(yaml.safe_load(text), schema)
    with pytest.raises(jsonschema.ValidationError, match="provder"):
        jsonschema.validate({"provder": "octa"}, schema)


def test_the_api_takes_every_option_of_up_and_reads_it_by_the_same_rules(user, market, tiny_model):
    assert set(api.Options.__annotations__) == config.KEYS - {"for", "yes", "dry_run"} | {"duration"}
    fleet = api.Fleet()
    plan = fleet.plan(provider="OctaSpace", gpus=2, min_vram=24, max_price=0.5, train={"learning_rate": 1e-5})
    assert [offer.id for offer in plan.rent] == ["AAAA-AAAA-1", "BBBB-BBBB-2"]
    assert (plan.fleet.settings.min_vram, plan.fleet.settings.train.learning_rate) == (24576, 1e-5)
    assert len(fleet.offers(provider="octa", gpu="rtx 4090").offers) == 1
    for options, message in [
        ({"budgte": 1}, "did you mean budget"),
        ({"duration": 90}, "duration '90': expected a duration with its unit"),
        ({"provider": "octa"}, "not agreed to"),
        ({"provider": "octa", "confirm": lambda plan: plan.usd_per_hour < 0.01}, "not agreed to"),
    ]:
        with pytest.raises(api.BadInput, match=message):
            fleet.up(model=tiny_model, **options)
    assert not market.orders and api.fleets() == []


@pytest.fixture
def crowd(user, rig, tiny):
    """Two hosts whose nodes are stand-ins, and whose keys only the list names."""
    host = start_crowd(rig, 3)
    lines = [f"ssh -p {host.port} h{n}@127.0.0.1 -i {rig.key}\n" for n in (1, 2)]
    (user.folder / "hosts.txt").write_text("".join(lines))
    user.run("up", "--inventory", "hosts.txt", "--yes", *tiny)
    return host


def on_a_terminal(user, *arguments, **variables):
    ours, theirs = pty.openpty()
    environment = user.environment | {"TERM": "xterm", "COLUMNS": "100", "NO_COLOR": ""} | variables
    subprocess.run([user.program, *arguments], env=environment, stdout=theirs, check=True)
    os.close(theirs)
    with os.fdopen(ours, "rb") as screen:
        return screen.read1().decode()


def completions(user, line):
    asking = {"_FLEET_COMPLETE": "complete_bash", "COMP_WORDS": line, "COMP_CWORD": str(len(line.split(" ")) - 1)}
    return subprocess.check_output([user.program], env=user.environment | asking, cwd=user.folder, text=True).split()


def test_a_settled_fleet_is_shown_and_confirmed_without_a_login_and_any_change_is_seen(user, crowd):
    store, first = Store("default"), user.json("status")
    until(lambda: snapshots.load(store.paths) and len(store.vitals.all()) == 2, "the watcher has drawn it")
    drawn, slow = user.run("status").stdout, on_a_terminal(user, "status", COLUMNS="79", NO_COLOR="1")
    assert "\x1b" not in drawn and drawn.split()[:14] == re.sub(r"\x1b\[\d+m", "", slow).split()[:14]
    assert "\x1b[32mtraining" in on_a_terminal(user, "status")
    assert "\x1b[32m" not in slow + on_a_terminal(user, "status", NO_COLOR="1")
    store.add_notice("something has happened")
    assert "something has happened" in user.run("status").stdout
    assert "nothing to change" not in user.run("up").stderr

    logins = until(lambda: snapshots.load(store.paths) and crowd.container.logs().count(b"Accepted"), "it has settled")
    watcher = user.json("status")["watcher_pid"]
    assert "nothing to change" in user.run("up").stderr and user.json("status")["watcher_pid"] == watcher
    assert crowd.container.logs().count(b"Accepted") == logins and watcher != first["watcher_pid"]
    user.environment["HF_TOKEN"] = "a new one"
    assert user.json("up")["watcher_pid"] != watcher
    assert len(user.json("up", "--nodes", 3)["hosts"][0]["nodes"]) == 2

    (watcher := psutil.Process(user.json("status")["watcher_pid"])).kill()
    until(lambda: not snapshots.is_watched(store.paths), "the watcher is dead")
    assert "has been started again" in user.run("status").stdout
    assert completions(user, "fleet status --name ") == ["default"]
    assert completions(user, "fleet logs node-") == ["node-1", "node-2", "node-3"]
    assert completions(user, "fleet up --task code") == ["code", "codezero", "codezero-judged"]

    assert api.Fleet().exec("id", "-un", hosts=["node-1"])[-1].exit_code == 0
    assert api.Fleet().down(discard=True).state == "down"


def test_ansible_reaches_the_fleet_by_its_inventory_and_a_playbook_runs_once_on_each_host(user, crowd):
    user.has_program("hosts", f'#!/bin/sh\nexec "{user.program}" inventory "$@"\n')
    ansible = [BIN / "ansible", "fleet_ssh", "-i", user.home / "bin/hosts", "-m", "raw", "-a", "id -un"]
    how = {"env": user.environment | {"LC_ALL": "C.UTF-8"}, "stdin": subprocess.DEVNULL, "capture_output": True}
    done = subprocess.run(ansible, **how, text=True, check=False)
    assert sorted(re.findall(r"(?m)^h\d$", done.stdout)) == ["h1", "h2"], done.stdout + done.stderr

    play = "- hosts: {}\n  gather_facts: false\n  tasks:\n    - raw: {}\n"
    (path := user.folder / "mine.yml").write_text(play.format("gpus", "echo ran >>ran"))
    assert "has no play for" in user.run("up", "--playbook", path, code=2).stderr
    (role := user.home / ".ansible/roles/from_galaxy/tasks").mkdir(parents=True)
    (role / "main.yml").write_text("- raw: echo ran >>ran\n")
    path.write_text("- hosts: all\n  gather_facts: false\n  roles: [from_galaxy]\n")
    user.run("up", "--playbook", path)
    user.run("restart")
    path.unlink()
    user.run("restart")
    assert crowd.run("cat /home/h*/ran").split() == ["ran", "ran"]
    path.write_text(play.format("all", "echo it broke; exit 1"))
    assert "it broke" in user.run("up", code=1).stderr
    user.run("down", "--discard")


def test_a_name_cannot_come_to_mean_another_machine_while_its_nodes_run(user, rig, tiny):
    host, other = start_crowd(rig, 2), make_key(user.folder / "unused")
    line = (
        f"[gpus]\nbig ansible_host=127.0.0.1 ansible_port={host.port} ansible_private_key_file={rig.key} ansible_user="
    )
    (user.folder / "hosts").write_text(line + "h1")
    assert user.json("up", "--inventory", "hosts", "--ssh-key", other, "--yes", *tiny)["hosts"][0]["name"] == "big"
    (user.folder / "hosts").write_text(line + "h2")
    assert "runs nodes at another address" in user.run("up", "--inventory", "hosts", "--yes", code=2).stderr
    user.run("down", "--discard")
    assert not host.succeeds("ls /home/h*/.fleet/fleets/*/*")
