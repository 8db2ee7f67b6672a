"""Faults on a running fleet of two rentals, which nobody touches. With -s, it prints how long each took to pass."""

import functools
import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from fleet.ops import watcher
from fleet.ops.status import stored_status
from fleet.store.fleets import Store
from tests.journeys.checks import assert_learning_is_home, until_sharing
from tests.rig.markets import Machine
from tests.rig.monitors import prometheus
from tests.rig.tools import until

PATIENCE_SECONDS = 600


class Victim:
    """One node, wherever it is."""

    def __init__(self, user, market, name):
        self.user, self.market, self.name, self.store = user, market, name, Store("default")

    def look(self):
        """From the watcher's record, because a command would revive the watcher and take a core."""
        time.sleep(0.5)
        found = ((host, node) for host in stored_status(self.store).hosts for node in host.nodes)
        return next(((host, node) for host, node in found if node.name == self.name), (None, None))

    @property
    def host(self):
        return self.market.rentals[self.look()[0].rental_id].host

    def until(self, condition, what, seconds=PATIENCE_SECONDS):
        def check():
            host, node = self.look()
            return node if node and condition(host, node) else None

        return until(check, f"{self.name} {what}", seconds)

    def until_status_says(self, cause):
        self.until(lambda host, _: cause in (host.problem or ""), f"shows that {cause}")
        until(lambda: cause in " ".join(self.user.run("status").stdout.split()), "the command shows it too", 30)

    def started_at(self):
        node = self.store.nodes.get(self.name)
        status = node.placement and self.store.seen_on(node.placement.host).of(node)
        return status and status.started_at

    def suffers(self, fault, is_restarted=True, seconds=PATIENCE_SECONDS):
        """The fault returns the step that must not be lost. Its time counts from its start, or from its end."""
        before = self.until(lambda _, node: node.saved_step and node.state == "training", "trains")
        started, self.since = self.started_at(), time.monotonic()
        kept = fault(self, before)
        if is_restarted:
            self.until(lambda *_: self.started_at() not in (None, started), "has been started again", seconds)
        step = self.until(lambda host, node: (host.state, node.state) == ("ready", "training"), "is back").step
        after = self.until(lambda host, node: (node.step or 0) > step and not host.problem, "trains on")
        print(f"\n{fault.__name__}: {time.monotonic() - self.since:.0f} s")
        assert (after.peer_id, after.run) == (before.peer_id, before.run)
        if is_restarted:
            log = self.host.run("cat /root/.fleet/fleets/*/*/output.log")
            assert int(re.findall(r"(?:resuming from|starting at) step (\d+)", log)[-1]) >= kept > 0
        else:
            assert self.started_at() == started and after.step > kept

    def checkpoint_on_host(self):
        return int(self.host.run("ls /root/.fleet/fleets/*/*/checkpoints | grep step- | tail -n 1")[5:])


def killed_node(victim, node):
    kept = victim.checkpoint_on_host()
    victim.host.run(f"kill -KILL {node.pid}")
    return kept


def stopped_node(victim, node):
    victim.host.run(f"kill -STOP {node.pid}")
    return node.step  # it is woken to save


def killed_daemon(victim, node):
    find = "grep -lx p2pd /proc/[0-9]*/comm 2>&- | cut -d/ -f3"
    victim.host.run(f"kill -KILL {(daemon := victim.host.run(find))}")
    until(lambda: victim.host.run(find) not in ("", daemon), "another daemon runs")
    adopted = victim.look()[1].groups_adopted
    victim.until(lambda _, now: now.groups_adopted > adopted + 24, "adopts more than it had in hand")
    return node.step


def restarted_host(victim, node):
    """Its disk is wiped too, as a RunPod container's is."""
    victim.host.container.restart(timeout=0)
    return node.saved_step


def deleted_rental(victim, node):
    victim.market.delete(victim.look()[0].rental_id)
    return node.saved_step


def full_disk(victim, node):
    host, kept = victim.host, victim.checkpoint_on_host()
    host.limit_disk(f"{int(host.run('df -k --output=used /root | tail -n 1')) + 4096}k")
    host.run(
        "setsid -f sh -c 'while [ ! -e /tmp/enough ]; do cat /dev/zero >>/root/theirs; sleep 0.1; done' &>/dev/null"
    )
    victim.until_status_says("its disk is full")
    victim.until(lambda host, _: host.state == "failed", "cannot be repaired")
    assert "its disk is full" in str(victim.user.json("doctor"))
    host.run("touch /tmp/enough")
    host.limit_disk("64g")
    victim.since = time.monotonic()
    return kept


def hung_nvidia_smi(victim, node):
    host = victim.host
    host.run("cd /usr/bin; mv nvidia-smi sound; printf '#!/bin/sh\\nsleep 3000\\n' >hung; install hung nvidia-smi")
    victim.until_status_says("nvidia-smi hangs")
    report, since = stored_status(victim.store), time.time()
    metrics = httpx.get(report.metrics_url, timeout=60).text
    name = victim.look()[0].name
    assert f'fleet_gpu_probe_success{{fleet="default",host="{name}"}} 0' in metrics
    assert not re.search(f'fleet_gpu_power_watts.*host="{name}"', metrics)
    until(lambda: victim.store.vitals.get(name).at > since, "it has been measured again")
    [waiting] = host.run("grep -lx nvidia-smi /proc/[0-9]*/comm 2>&- | cut -d/ -f3").split()
    host.run(f"mv /usr/bin/sound /usr/bin/nvidia-smi; kill {waiting}")
    victim.since = time.monotonic()
    return node.step


def partition(victim, node):
    host, name = victim.host, victim.look()[0].name
    host.network.disconnect(host.container)
    victim.until(lambda host, _: host.state == "unreachable", "is silent")
    series = [line for line in httpx.get(stored_status(victim.store).metrics_url).text.splitlines() if name in line]
    assert series == [f'fleet_host_up{{fleet="default",host="{name}"}} 0.0']
    host.network.connect(host.container)
    victim.since = time.monotonic()
    adopted = victim.until(lambda _, now: now.step, "is heard again").groups_adopted
    victim.until(lambda _, now: now.groups_adopted > adopted + 24, "shares again")
    return node.step


def lasting_partition(victim, node):
    victim.host.network.disconnect(victim.host.container)
    return node.saved_step


def killed_watcher(victim, node):
    os.kill(watcher.find(victim.store).pid, signal.SIGKILL)
    until(lambda: not watcher.is_alive(victim.store), "the watcher is dead")
    victim.user.run("logs", victim.name)
    assert watcher.find(victim.store)
    return node.step


def side_by_side(*work):
    with ThreadPoolExecutor() as threads:
        for future in [threads.submit(one) for one in work]:
            future.result()


def assert_every_panel_has_data(user):
    user.run("dashboard", "--export", "exported")
    boards = [json.loads(path.read_text()) for path in (user.folder / "exported/dashboards").iterdir()]
    queries = {target["expr"] for board in boards for panel in board["panels"] for target in panel["targets"]}
    assert len(boards) == 4 and len(queries) > 30
    with prometheus(user.folder / "exported") as query:
        for expression in queries:
            filled = expression.replace("$fleet", "default").replace("$__rate_interval", "1m")
            until(functools.partial(query, filled), f"{filled} has data")
            assert not query(expression.replace("$fleet", "another").replace("$__rate_interval", "1m"))


@pytest.fixture
def victims(user, open_market, rig, tiny, inbox):
    market = open_market("octa", [Machine(letter, 0.1) for letter in "ABC"], rig)
    user.run("up", "--provider", "octa", "--gpus", 2, "--budget", 5, "--for", "2h", "--notify", inbox.url, "-y", *tiny)
    return [Victim(user, market, name) for name in until_sharing(user, 2)]


def test_every_fault_passes_without_a_person(user, victims, inbox):
    one, other = victims
    assert_every_panel_has_data(user)
    side_by_side(lambda: one.suffers(stopped_node), lambda: other.suffers(full_disk))
    side_by_side(lambda: one.suffers(restarted_host), lambda: other.suffers(hung_nvidia_smi, is_restarted=False))
    one.suffers(killed_daemon, is_restarted=False)
    other.suffers(partition, is_restarted=False)
    assert len(one.market.orders) == 2
    side_by_side(lambda: one.suffers(deleted_rental), lambda: other.suffers(killed_node))
    other.suffers(killed_watcher, is_restarted=False)

    nodes = until_sharing(user, 2)
    assert len(one.market.orders) == 3 and len(one.market.rentals) == 2
    assert not any(host.holds(inbox.token) for host in one.market.hosts)
    user.run("down")
    assert_learning_is_home(user, nodes)
    page = (user.folder / user.json("report")["file"]).read_text()
    for reason in ("has had no heartbeat", "its disk is full", "as after a reboot", "is gone at the", " died, "):
        assert reason in page and reason in inbox.text and reason in (user.state / "run/default.log").read_text()
    stored = b"".join(path.read_bytes() for path in [*user.state.glob("run/*"), *user.state.glob("ledger*")])
    assert inbox.token not in user.transcript + page and inbox.token.encode() not in stored


if os.environ.get("LONG"):

    def test_a_rental_that_stays_cut_off_is_replaced(victims):
        victims[0].suffers(lasting_partition, seconds=1200)
        assert len(victims[0].market.rentals) == 2
