import json
import os
import select
import shutil
import signal
import subprocess

import httpx
import psutil

from fleet.store.fleets import Store
from fleet_node.contract.identity import Identity
from tests.journeys.checks import assert_learning_is_home, until_sharing
from tests.rig.hosts import stand_in_nvidia_smi
from tests.rig.tools import until


def is_gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_two_nodes_share_survive_kills_and_resume_after_down(user, tiny):
    imported = Identity.generate()
    (user.folder / "swarm.pem").write_bytes(imported.file_bytes)
    user.run("identity", "import", "swarm.pem")
    user.environment["SOME_API_KEY"] = "planted"
    bystander = subprocess.Popen(["sleep", "600"])

    user.run("up", "--nodes", 2, *tiny)

    nodes = until_sharing(user, 2)
    assert nodes["node-1"]["peer_id"] == imported.peer_id
    assert "SOME_API_KEY" not in psutil.Process(nodes["node-1"]["pid"]).environ()

    [folder] = (user.state / "host/fleets").glob("*/node-1.1")
    os.kill(nodes["node-1"]["pid"], signal.SIGKILL)
    until(lambda: is_gone(nodes["node-1"]["pid"]), "the node is dead")
    checkpoint = json.loads((max(folder.glob("checkpoints/step-*")) / "manifest.json").read_text())["progress"]

    def is_back():
        node = user.nodes()["node-1"]
        is_new = node["pid"] != nodes["node-1"]["pid"] and node["state"] == "training" and node["peers"]
        return node if is_new and node["groups_adopted"] > checkpoint["groups_adopted"] else None

    assert until(is_back, "the node trains and adopts again")["peer_id"] == imported.peer_id
    log = user.run("logs", "node-1", "-n", 100_000).stdout
    assert f"resuming from step {checkpoint['step']}\n" in log
    assert log.count(f"node-1 is {imported.peer_id}") == 2

    watcher = user.json("status")["watcher_pid"]
    os.kill(watcher, signal.SIGKILL)
    until(lambda: is_gone(watcher), "the watcher is dead")
    status = user.json("status")
    assert status["watcher_pid"] not in (watcher, None) and "started again" in status["warnings"][0]
    until(lambda: "fleet_node_steps_total{" in httpx.get(status["metrics_url"]).text, "the new watcher serves")

    nodes = user.until_nodes(lambda node: node["first_accuracy"] is not None, "has sat an exam")
    processes = [psutil.Process(node["pid"]) for node in nodes.values()]
    processes += [relative for node in processes for relative in (node.parent(), *node.children())]
    user.run("down")
    until(lambda: all(is_gone(pid) for pid in [status["watcher_pid"], *(one.pid for one in processes)]), "all is gone")
    assert bystander.poll() is None
    bystander.kill()
    assert_learning_is_home(user, nodes)
    assert not list(user.state.glob("host/fleets/*/*"))
    assert "step" in user.run("logs", "node-2").stdout

    saved = {one["name"]: one["saved_step"] for one in user.json("identity", "list")}
    user.run("up")
    for name, node in user.nodes().items():
        assert (node["peer_id"], node["run"]) == (nodes[name]["peer_id"], nodes[name]["run"])
        assert node["step"] > saved[name] and node["first_accuracy"] == nodes[name]["first_accuracy"]


def test_settings_change_in_place_and_another_run_erases_none(user, tiny):
    user.run("up", *tiny)
    [first] = user.nodes().values()

    follower = user.start("logs", "-f", "-n", 0)
    assert select.select([follower.stdout], [], [], 120)[0]
    assert follower.stdout.readline().startswith("node-1 | ")
    follower.send_signal(signal.SIGINT)
    follower.communicate()
    assert follower.returncode == 130

    (user.folder / "fleet.yaml").write_text("train:\n  learning_rate: 1e-3\n")
    user.run("up")
    [tuned] = user.nodes().values()
    assert tuned["run"] == first["run"] and tuned["pid"] != first["pid"] and tuned["step"] > first["step"]

    user.run("up", "--task", "reasoning-easy")
    [other] = user.nodes().values()
    assert other["peer_id"] == first["peer_id"] and other["run"] != first["run"]
    assert_learning_is_home(user, {"": tuned})

    assert [node["resumes"] for node in user.json("up", "--task", "arithmetic", "--dry-run")["nodes"]] == [True]
    user.run("up", "--task", "arithmetic", "--fresh")
    assert user.nodes()["node-1"]["run"] not in (first["run"], other["run"])
    assert user.saved(first["run"]) and user.saved(other["run"])


def test_the_watcher_finishes_a_killed_up_and_keeps_the_time_limit(user, tiny):
    up = user.start("up", *tiny)
    until(lambda: list(user.state.glob("host/fleets/*/node-1.1")), "the node's folder is made")
    up.kill()
    up.communicate()

    until(lambda: user.json("status")["hosts"][0]["state"] == "ready", "the watcher has finished the job")
    nodes = user.nodes()
    assert "already past" in user.run("up", "--for", "1s", code=2).stderr

    user.run("up", "--for", "1h")
    Store("default").fleets.update("default", lambda fleet: fleet.but(started_at=fleet.started_at - 3600))
    until(lambda: user.json("list")[0]["state"] == "down", "the limit has ended the fleet")
    assert "time limit" in user.json("status")["warnings"][0]
    assert_learning_is_home(user, nodes)


def test_each_node_takes_exactly_the_steps_asked_for_from_where_the_fleet_came_up(user, tiny):
    for total in (3, 6):
        user.run("up", "--steps", 3, *tiny)
        until(lambda: user.json("list")[0]["state"] == "down", "the limit has ended the fleet")
        assert [one["saved_step"] for one in user.json("identity", "list")] == [total]
        assert "its 3 steps" in user.json("status")["warnings"][0]


def test_a_node_that_cannot_load_its_model_fails_up_with_the_cause(user, tiny_model):
    broken = shutil.copytree(tiny_model, user.folder / "broken")
    (broken / "model.safetensors").write_bytes(b"not weights")

    result = user.run("up", "--device", "cpu", "--task", "arithmetic", "--model", "broken", code=1)

    assert "node-1 failed: SafetensorError" in result.stderr
    assert not Store("default").seen_on("local").nodes["node-1"].is_hosts_fault
    assert any("node-1 failed" in problem for problem in user.json("doctor")["hosts"][0]["problems"])


def test_a_gpu_that_torch_cannot_use_is_a_failure_and_not_a_cpu_node(user, tiny_model):
    user.has_program("nvidia-smi", stand_in_nvidia_smi([("NVIDIA GeForce RTX 3090", 24576, 24000, 8.6)]))

    result = user.run("up", "--task", "arithmetic", "--model", tiny_model, code=1)

    assert "finds no usable GPU" in result.stderr
    assert Store("default").seen_on("local").nodes["node-1"].is_hosts_fault  # so a rental would be replaced
    assert not user.nodes()["node-1"]["step"]
