from tests.journeys.checks import assert_learning_is_home, until_sharing
from tests.rig.tools import until


def test_four_rented_gpus_train_together_and_leave_no_rental(user, market, rig, tiny):
    market.rig = rig
    stranger = market.add_rental().id
    secrets = [market.key, user.environment.setdefault("HF_TOKEN", "hf_planted-secret-77ab")]

    user.run("up", "--provider", "octa", "--gpus", 4, "--yes", *tiny)

    status = user.json("status")
    assert sorted(len(host["nodes"]) for host in status["hosts"]) == [1, 1, 2]
    assert all(node["step"] >= 1 for host in status["hosts"] for node in host["nodes"])
    assert status["usd_per_hour"] == round(0.48 + sum(order["disk_size"] for order in market.orders) * 1e-4, 6)
    assert status["usd_spent"] > 0
    nodes = until_sharing(user, 4)

    first, second, _ = market.hosts
    assert first.succeeds(f"timeout 3 bash -c '</dev/tcp/{first.inner_address}/22'")
    assert not first.succeeds(f"timeout 3 bash -c '</dev/tcp/{second.inner_address}/22'")
    listening = first.run("awk '$4 == \"0A\" {print $2}' /proc/net/tcp /proc/net/tcp6").split()
    assert {address[-4:] for address in listening if not address.split(":")[0].endswith("7F")} == {"0016"}
    assert first.holds("adapter_model.safetensors") and not any(map(first.holds, secrets))

    user.run("up")  # nothing to change: nothing to agree to, rent or restart
    assert len(market.orders) == 3
    assert {name: node["pid"] for name, node in user.nodes().items()} == {n: node["pid"] for n, node in nodes.items()}

    user.run("down")

    assert list(market.rentals) == [stranger]
    assert_learning_is_home(user, nodes)
    assert user.json("status")["hosts"] == []
    stored = (
        b"".join(path.read_bytes() for path in user.state.glob("[lr]*/*")) + (user.state / "ledger.db").read_bytes()
    )
    assert not any(secret in user.transcript or secret.encode() in stored for secret in secrets)


def test_a_rental_that_cannot_be_saved_is_kept(user, market, rig, tiny):
    market.rig = rig
    user.run("up", "--provider", "octa", "--yes", *tiny)
    [node] = user.until_nodes(lambda node: node["saved_step"], "has been copied home by the watcher").values()
    [host] = market.hosts
    folder = host.run("echo /root/.fleet/fleets/*/node-1.1")
    user.until_nodes(lambda now: now["step"] > node["step"] + 20, "has trained on")
    host.run(f"kill $(cat {folder}/supervisord.pid)")
    until(lambda: not host.succeeds(f"test -e {folder}/supervisord.pid"), "the node has stopped")
    host.run(f"for file in {folder}/checkpoints/step-*/optimizer.*; do echo >$file; done")
    kept = user.run("down", code=3)
    assert "could not be saved" in kept.stderr and "--discard" in kept.stderr
    assert len(market.rentals) == 1

    assert "without its last checkpoint" in user.run("down", "--discard").stderr
    assert not market.rentals
