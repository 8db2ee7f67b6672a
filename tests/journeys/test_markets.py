import contextlib
import select
import threading
from pathlib import Path

import psutil

from tests.journeys.checks import assert_learning_is_home
from tests.rig.markets import Machine


class Onlooker(threading.Thread):
    """Keeps the command lines of the user's processes, and Ansible's files, which last only while it runs."""

    def __init__(self, user):
        super().__init__(daemon=True)
        self._home, self.seen, self.enough = str(user.state), set(), threading.Event()
        self._earlier = set(psutil.process_iter())
        self.start()

    def run(self):
        while not self.enough.wait(0.2):
            for process in set(psutil.process_iter()) - self._earlier:
                with contextlib.suppress(psutil.Error, OSError):
                    if (variables := process.environ()).get("FLEET_HOME") == self._home:
                        self._look_at(process, variables)

    def _look_at(self, process, variables):
        self.seen.add(" ".join(process.cmdline()))
        if folder := variables.get("ANSIBLE_HOME"):
            self.seen.add(repr(variables))
            self.seen.update(path.read_text(errors="replace") for path in Path(folder).rglob("*") if path.is_file())


def test_three_marketplaces_train_through_a_gateway_and_leak_no_secret(user, open_market, rig, tiny):
    quickpod = open_market("quickpod", [Machine("1", 0.2, gpus=2)], rig)
    vast = open_market("vast", [Machine("2", 0.09, real_gpus=0), Machine("3", 0.1)], rig)
    runpod = open_market("runpod", [Machine("4", 0.095)], rig)
    markets = {"quickpod": quickpod, "vast": vast, "runpod": runpod}
    stranger = quickpod.add_rental("another tool's")
    user.environment |= {"HF_TOKEN": "hf_planted-secret-77ab", "WANDB_API_KEY": "planted-secret-wandb"}
    user.run("login", "quickpod", typing=user.environment.pop("QUICKPOD_API_KEY"))
    (user.folder / ".env").write_text(f"VAST_API_KEY={user.environment.pop('VAST_API_KEY')}\n")
    onlooker = Onlooker(user)

    said = user.run("up", "--provider", "any", "--gpus", 4, "--for", "2h", "--yes", "--debug", *tiny)

    assert "vast-1 did not come up (it shows 0 of its 1 GPU), so fleet replaces it" in said.stdout
    hosts = {host["name"]: len(host["nodes"]) for host in user.json("status")["hosts"]}
    assert hosts == {"quickpod-1": 2, "vast-2": 1, "runpod-1": 1}
    follower, heard = user.start("logs", "-f", "quickpod-1"), set()
    while len(heard) < 2:
        assert select.select([follower.stdout], [], [], 120)[0]
        heard.add(follower.stdout.readline().split(" | ")[0])
    assert heard == {node["name"] for node in user.json("status")["hosts"][0]["nodes"]}
    nodes = user.until_nodes(
        lambda node: node["saved_step"] and node["groups_adopted"], "has been copied home, and has heard a peer"
    )
    assert "step" in user.run("logs", "quickpod-1").stdout
    assert user.run("ssh", "quickpod-1", "--", "cat; exit 4", typing="through", code=4).stdout == "through"
    assert {row["host"]: int(row["output"]) for row in user.json("exec", "nvidia-smi | grep -c GPU-")} == hosts

    for host in (*vast.hosts, *runpod.hosts):  # its backstop runs, and has been told the limit
        assert 2.5 * 3600 < int(host.run("echo $(($(cat /root/.fleet/ends-at) - $(date +%s)))")) <= 3 * 3600
        assert host.succeeds("command -v curl && grep -qzx 60 /proc/[0-9]*/cmdline")
    rentals = [rented for market in markets.values() for rented in market.rentals.values()]
    accounts = [market.key for market in markets.values()] + [
        user.environment[n] for n in ("HF_TOKEN", "WANDB_API_KEY")
    ]
    pods_keys = [rented.secret for rented in quickpod.rentals.values()]
    for host in (*quickpod.hosts, *vast.hosts, *runpod.hosts):
        assert host.holds("adapter_model.safetensors") and not host.holds("\n".join(accounts + pods_keys))
    [pods_key] = user.state.glob("rentals/*.key")
    assert pods_key.stat().st_mode & 0o777 == 0o600
    quickpod.faults["list"] = ["garble"] * 3
    user.run("up", "--debug", code=None)

    user.run("down", "--debug")

    assert follower.wait() == 1  # its host has gone
    assert [list(market.rentals) for market in markets.values()] == [[stranger.id], [], []]
    assert_learning_is_home(user, nodes)
    assert [(gateway.connections, gateway.turned_away) for gateway in quickpod.gateways] == [(1, 0)]
    [fleet] = user.json("cost")["fleets"]
    assert [host["name"] for host in fleet["hosts"] if not host["usd_per_million_tokens"]] == ["vast-1"]

    onlooker.enough.set()
    onlooker.join()
    assert any("ansible-playbook" in text for text in onlooker.seen) and any("PLAY" in text for text in onlooker.seen)
    kept = [path.read_bytes() for path in user.state.rglob("*") if path.is_file() and path.parent.name != "keys"]
    everything = "".join([user.transcript, *follower.communicate(), *onlooker.seen]).encode() + b"".join(kept)
    assert [secret for secret in accounts + [one.secret for one in rentals] if secret.encode() in everything] == []
