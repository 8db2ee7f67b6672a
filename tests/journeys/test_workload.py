"""A program that behaves badly is kept running, after one login."""

import hashlib
import json
import os
import shutil
import signal

import httpx

from tests.builders import IDENTITIES
from tests.rig import unruly
from tests.rig.tools import until

WORKLOAD = r"""
workload:
  run: python3 app/unruly.py
  files: [unruly.py]
  apt: figlet
  setup:
    - mkdir app && mv unruly.py app
    - figlet ready
  env: {EXPECTED: s3cret-answer}
  answers:
    "Push to the hub? [y/N]": n
    model name: ""
    Your token: s3cret-answer
  restart_on: ^Daemon failed to start
  progress: 'Starting round: (\d+)'
  stall_after: 8s
  clear: "*.sock"
  keep: login/*.json
  identity: swarm.pem
  numbers:
    round: 'round: (\d+)'
    reward: 'reward (\S+)'
  ports: 3000
"""
RUNNING = f"Running as {hashlib.sha256(IDENTITIES[0].file_bytes).hexdigest()} with userApiKey.json of me"


def prepare(user):
    shutil.copy(unruly.__file__, user.folder)
    (user.folder / "fleet.yaml").write_text(WORKLOAD)
    (user.folder / "swarm.pem").write_bytes(IDENTITIES[0].file_bytes)
    user.run("identity", "import", "swarm.pem")


def log(user):
    return user.run("logs", "-n", 100_000).stdout


def log_in_and_survive(user, host):
    until(lambda: "Waiting for a login" in log(user), "it waits")
    tunnel = user.start("tunnel", "--json")
    httpx.get(
        f"http://localhost:{json.loads(tunnel.stdout.readline())['local_port']}/me", timeout=60
    ).raise_for_status()
    os.killpg(tunnel.pid, signal.SIGINT)
    tunnel.communicate()
    copy = user.until_copy(lambda copy: len(copy["kept"]) == 2 and copy["numbers"], "has been logged in")
    assert copy["peer_id"] == IDENTITIES[0].peer_id and copy["numbers"]["reward"] == -copy["numbers"]["round"] / 4
    assert "is already running as node-1" in user.run("identity", "import", "swarm.pem", code=2).stderr

    folder = "$(echo /root/.fleet/fleets/*/node-1.* /home/*/.fleet/fleets/*/node-1.* | tr ' ' '\\n' | grep -v '*')"
    runner = "$(grep -lsa 'fleet_node[.]workload' /proc/[0-9]*/cmdline | cut -d/ -f3)"
    for fault in (f"touch {folder}/work/crash", f"touch {folder}/work/hang", f"kill -9 {runner} || :"):
        until(lambda: "round: 6/" in log(user).rpartition(RUNNING)[2], "it has settled")
        before = log(user).count(RUNNING)
        host.run(fault)
        until(lambda before=before: log(user).count(RUNNING) > before, f"it runs again after {fault}")
    text = log(user)
    assert sleepers(host) == 1
    assert text.count("Waiting for a login") == 1 and "s3cret" not in text and "showed no progress for 8s" in text
    assert "exited with 0" in text and "logged 'Daemon failed" in text and "stale socket" not in text


def sleepers(host):
    return int(host.run("grep -lsa '^sleep.777[7]' /proc/[0-9]*/cmdline | wc -l"))


def runs_on_without_a_login(user):
    user.until_copy(lambda copy: copy["progress"] and copy["state"] == "running", "makes progress")
    assert RUNNING in (text := log(user)) and "Waiting for a login" not in text


def test_on_rentals_as_a_process(user, market, rig):
    market.rig = rig
    prepare(user)

    user.run("up", "--provider", "octa", "--gpus", 1, "--yes")

    [first] = market.hosts
    log_in_and_survive(user, first)
    assert not first.run("find /root/.fleet -iname 'torch*'") and not first.holds(market.key)
    metrics = httpx.get(user.json("status")["metrics_url"]).text
    assert 'fleet_workload_number{fleet="default",host="octa-1",name="round",node="node-1"}' in metrics
    assert "node-1 running the workload, round " in user.run("status").stdout

    market.delete(*market.rentals)
    until(
        lambda: market.hosts and [one["state"] for one in user.json("status")["hosts"]] == ["ready"], "it is replaced"
    )
    runs_on_without_a_login(user)
    user.run("down")
    assert not market.rentals
    assert (user.state / "fleets/default/kept/node-1/login/userData.json").read_text() == "userData.json of me"


def test_on_own_hosts_in_the_users_image(user, rig):
    host = rig.start(can_run_docker=True)
    prepare(user)

    user.run("up", "--host", host.address("alice"), "--ssh-key", rig.key, "--image", rig.image, "--yes")

    log_in_and_survive(user, host)
    assert not host.succeeds("command -v figlet")
    packages = host.run(
        "docker run --rm --network none $(docker ps --format '{{.Image}}') sh -c 'ls /opt/fleet/envs/*/installed'"
    )
    assert packages == "workload"

    user.run("up", "--host", host.address("root"), "--yes")  # another user's folder is as empty as another machine's
    runs_on_without_a_login(user)
    user.run("down")
    assert not sleepers(host) and not host.run("docker ps -aq")
