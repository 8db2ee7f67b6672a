import contextlib
import json
import os

import huggingface_hub
import pytest

from fleet import assets
from fleet_node.contract.jobs import Scoring
from tests.journeys.checks import assert_learning_is_home, until_sharing
from tests.rig import answers, task_files
from tests.rig.environments import served
from tests.rig.image import archive


def test_the_users_script_is_shipped_trained_on_and_known_by_its_contents(user, rig, tiny_model):
    host = rig.start()
    (script := user.folder / "mine.py").write_text(task_files.SCRIPT)
    options = ["--host", host.address(), "--ssh-key", rig.key, "--model", tiny_model, "--nodes", 2]
    (user.folder / "fleet.yaml").write_text("train:\n  max_completion_length: 4\n")

    assert "64 problems, 8 of them held out" in user.run("up", "--task", "mine.py", *options).stderr

    nodes = until_sharing(user, 2)
    assert {node["task"] for node in nodes.values()} == {"mine.py"}
    user.run("down")
    assert_learning_is_home(user, nodes)
    assert {one["problems"] for one in user.json("eval", "node-1")["standings"]} == {8}

    (user.folder / "moved").mkdir()
    script = script.rename(user.folder / "moved/mine.py")
    for resumes in (True, False):
        assert [node["resumes"] for node in user.json("up", "--task", script, "--dry-run")["nodes"]] == [resumes] * 2
        script.write_text(task_files.SCRIPT.replace("float(", "2 * float("))


def score_in(host, completions):
    """As a user without privileges, with the node's own program."""
    rows = "".join(json.dumps(answers.ROW | {"completion": text}) + "\n" for text in completions)
    job = Scoring(task="code", file="/rows.jsonl").model_dump_json()
    code = {f"/code/{name}": data for name, data in assets.node_files().items()}
    lock = (assets.ROOT / "node/locks/tasks.txt").read_bytes()
    host.container.put_archive("/", archive(code | {"/code/locks/tasks.txt": lock, "/rows.jsonl": rows, "/job": job}))
    host.run("python3 -m venv /env && /env/bin/pip install --quiet --require-hashes -r /code/locks/tasks.txt")
    host.run("echo secret >/home/alice/identity.key; chown alice /home/alice/*")
    program = "PLANTED=1 PYTHONPATH=/code /env/bin/python -m fleet_node.results.scoring 1 </job"
    return json.loads(host.run(f"su alice -c '{program}'").splitlines()[-1])


def test_the_sandbox_holds_for_an_unprivileged_user_in_a_container(rig):
    bad = answers.CHEATS | answers.ENDLESS | answers.breaches("/home/alice", 22)
    honest, *others = json.loads(score_in(host := rig.start(), [answers.HONEST, *bad.values()])["result"])
    assert honest["correct"] and not [name for name, one in zip(bad, others, strict=True) if one["reward"]]
    assert host.run("cat /home/alice/*") == "secret"


def test_without_landlock_a_host_is_refused_and_no_code_is_run(user, rig, tiny_model):
    host = rig.start(without_call="landlock_create_ruleset")
    task_files.write_rows(user.folder / "a.jsonl", task_files.functions(16))
    up = ["up", "--host", host.address(), "--ssh-key", rig.key, "--model", tiny_model, "--dry-run", "--task"]
    assert "offers no Landlock" in user.run(*up, "code:a.jsonl", code=1).stderr
    user.run(*up, "codezero-judged:a.jsonl")
    assert "cannot be isolated here: the kernel refuses Landlock" in score_in(host, [answers.HONEST])["error"]


if os.environ.get("LONG"):
    REAL = {"gsm8k:sums.jsonl": 48, "dapo-math:sums.jsonl": 48, "code:code.jsonl": 48, "codezero:code.jsonl": 96}
    REAL |= {"codezero-judged:code.jsonl": 48, "2048": 24, "2048:2048": 24, "openenv:sums": 8, "a.csv": 16, "a.py": 16}

    @pytest.mark.parametrize("task", REAL)
    def test_two_nodes_of_a_real_model_train_on_each_task(user, task):
        user.environment |= {"HF_HOME": huggingface_hub.constants.HF_HOME}
        del user.environment["HF_ENDPOINT"]
        task_files.write_rows(user.folder / "sums.jsonl", task_files.sums(32))
        task_files.write_rows(user.folder / "code.jsonl", task_files.functions(24) + task_files.programs(8))
        (user.folder / "a.csv").write_text(task_files.TABLE)
        (user.folder / "a.py").write_text(task_files.SCRIPT)
        (user.folder / "fleet.yaml").write_text(
            f"train:\n  max_completion_length: {REAL[task]}\n  num_generations: 4\n"
        )
        kind, _, source = task.partition(":")
        with served(source) if kind in ("2048", "openenv") and source else contextlib.nullcontext() as url:
            user.run("up", "--device", "cpu", "--nodes", 2, "--task", f"{kind}:{url}" if url else task)
            nodes = user.until_nodes(lambda node: node["step"] >= 2 and node["peers"], "has trained beside the other")
            user.run("down")
        shown = ("state", "step", "updates", "reward", "accuracy", "groups_adopted", "role", "proposals")
        print(task, *({name: node[name] for name in shown} for node in nodes.values()), sep="\n")
        assert {node["state"] for node in nodes.values()} <= {"training", "no-signal"}
