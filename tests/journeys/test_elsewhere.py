"""`fleet --on`, with a test host as the machine that stays on."""

import json
import os
import signal
import socket

import psutil
from safetensors.numpy import load_file

from tests.builders import IDENTITIES
from tests.rig.tools import until

AGE_THE_FLEET = """python3 -c "
import sqlite3
with sqlite3.connect('/root/.local/state/fleet/ledger.db', timeout=60) as db:
    db.execute('UPDATE records SET json = json_set(json, ?1, json_extract(json, ?1) - 3600) WHERE kind = ?2',
               ('$.started_at', 'fleet'))
"
"""


def processes_of(user):
    return [
        one for one in psutil.process_iter(["environ"]) if (one.info["environ"] or {}).get("HOME") == str(user.home)
    ]


def test_a_fleet_ends_at_its_limit_after_the_first_machine_has_gone(user, market, rig, tiny_model, inbox):
    market.rig = rig
    box = rig.start(here=True, files={"/tmp/banner": "echo Welcome; printf '{'"})
    box.run("cp /tmp/banner /root/.bashrc")
    on = ["--on", box.address()]
    (user.folder / ".env").write_text(f"FLEET_ON={box.address()}\n")
    assert "name it once with --on" in user.run("list", code=2).stderr and not box.succeeds("test -e /root/.fleet")
    (user.folder / "swarm.pem").write_bytes(IDENTITIES[0].file_bytes)
    assert user.json(*on, "identity", "import", "swarm.pem")["peer_id"] == IDENTITIES[0].peer_id
    settings = f"provider: octa\ndevice: cpu\ntask: arithmetic\nmodel: {tiny_model}\nnotify: {inbox.url}\n"
    (user.folder / "fleet.yaml").write_text(settings)

    user.run("up", "--for", "1h", "--yes", "--ssh-key", rig.key)

    [node] = user.until_nodes(lambda node: node["updates"], "has learned").values()
    assert node["peer_id"] == IDENTITIES[0].peer_id
    assert user.json("--on", "local", "list") == []
    assert f"--on {box.address()}" in user.run("--on=local", "down", code=2).stderr
    assert user.run("exec", "--", "sh", "-c", "echo 'a  b' --debug; exit 7", code=7).stdout == "a  b --debug\n"
    assert not market.hosts[0].holds(market.key)

    following = user.start("status", "--watch", "--json")
    assert json.loads(following.stdout.readline())["state"] == "up"
    os.killpg(following.pid, signal.SIGKILL)
    following.communicate()
    until(lambda: not processes_of(user), "nothing is left on the first machine")
    box.run(AGE_THE_FLEET)

    until(lambda: not market.rentals, "the watcher there has released the rental")
    until(lambda: "reached its time limit" in inbox.text, "it has said so")
    [saved] = user.json("identity", "list")
    assert saved["saved_step"] >= node["step"]

    (user.folder / "a folder").mkdir()
    assert user.json("identity", "export", "--out", "a folder")["file"] == "a folder/node-1.pem"
    key = user.folder / "a folder/node-1.pem"
    assert key.read_bytes() == IDENTITIES[0].file_bytes and key.stat().st_mode & 0o777 == 0o600
    key.write_bytes(b"another")
    assert "exists" in user.run("identity", "export", f"--out={key}", code=2).stderr
    for _ in range(2):
        exported = user.json("export", "--out", "a model")["files"]
    assert exported == ["a model/adapter_config.json", "a model/adapter_model.safetensors"]
    assert any(tensor.any() for name, tensor in load_file(user.folder / exported[1]).items() if "lora_B" in name)
    assert user.run("report", "--out", user.folder / "r.html").stdout == f"{user.folder}/r.html\n"
    assert "reached its time limit" in (user.folder / "r.html").read_text()
    assert (
        len(user.json("dashboard", "--export", "boards")["files"]) == len(list(user.folder.glob("boards/**/*.*"))) == 6
    )
    assert market.key not in user.transcript and not box.succeeds("ls /root/.fleet/work/*/run.key")


OWN_HOST = """cd ~/.fleet; PYTHONPATH=$(echo controller/*) envs/controller-*/bin/python -c "
from fleet.model import Host
from fleet.store.fleets import Store
(store := Store('default')).create()
store.hosts.put(Host(name='local', provider='local', state='ready'))"
"""


def test_a_bare_machine_is_changed_only_with_consent_and_a_tunnel_reaches_all_the_way(user, rig):
    user.has_key(rig.key)
    box = rig.start(bare=True)
    user.environment["FLEET_ON"] = box.address()
    assert "will: install python3" in user.run("list", code=2).stderr and not box.succeeds("command -v python3")
    assert "--provider ssh needs a host" in user.run("up", "--provider", "ssh", "--yes", code=2).stderr
    assert "installing" not in user.run("list").stderr

    box.run(OWN_HOST)
    tunnel = user.start("tunnel", "0:22", "--json")
    with socket.create_connection(("127.0.0.1", json.loads(tunnel.stdout.readline())["local_port"]), 120) as through:
        assert through.recv(4) == b"SSH-"
    os.killpg(tunnel.pid, signal.SIGINT)
    tunnel.communicate()
    until(lambda: not box.succeeds("grep -qsa '[t]unnel' /proc/[0-9]*/cmdline"), "it has ended there too")

    box.run("touch /root/.fleet/ends-at")
    assert "is a rental" in user.run("list", code=2).stderr
