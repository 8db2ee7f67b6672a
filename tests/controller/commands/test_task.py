"""`fleet task`, and how `up` checks a task."""

import pytest

from fleet import task_names
from fleet_node.contract.catalogue import TASKS
from tests.rig import answers, task_files
from tests.rig.user import NOWHERE


def test_every_task_is_listed(user):
    assert len(user.json("task", "list")) == len(TASKS) and "openenv:URL" in user.run("task", "list").stdout


@pytest.mark.parametrize(
    ("typed", "title"),
    [
        ("Dapo_Math", "dapo-math"),
        ("code: my data/a.jsonl, me/set:en", "code:a.jsonl,me/set:en"),
        ("code:/a,b/c.jsonl", "code:c.jsonl"),
        ("code:/a.jsonl,/b.parquet", "code:a.jsonl,b.parquet"),
        ("2048:example.org:8000/", "2048"),
        ("openenv:https://example.org", "openenv"),
        ("~/12:30, new.CSV", "12:30, new.CSV"),
        ("code.py", "code.py"),
    ],
)
def test_a_name_reads_the_same_once_stored(typed, title):
    assert (name := task_names.read(typed)).title == title and task_names.read(str(name)) == name


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("gsm8", "did you mean gsm8k"),
        ("openenv", "expected a server's address"),
        ("openenv:https://me:secret@example.org", "cannot hold a password"),
        ("arithmetic:a.csv", "takes no data"),
        ("code:mbpp.xlsx", "neither a data set"),
    ],
)
def test_a_bad_name_gets_the_cause(typed, message):
    with pytest.raises(ValueError, match=message):
        task_names.read(typed)


@pytest.mark.parametrize(
    ("task", "row", "right"),
    [
        ("arithmetic", {"question": "What is 1 + 2?", "answer": 3}, "3"),
        ("gsm8k", task_files.sums(4)[-1], "She has 5 eggs."),
        ("code", answers.ROW, answers.HONEST),
        ("mine.csv", {"question": "Which?", "answer": "This"}, "this."),
        ("mine.py", {"prompt": [{"role": "user", "content": "?"}], "sum": 9}, "9"),
    ],
)
def test_score_gives_a_reward_for_each_row(user, task, row, right):
    (user.folder / "mine.csv").write_text(task_files.TABLE)
    (user.folder / "mine.py").write_text(task_files.SCRIPT)
    task_files.write_rows(user.folder / "rows.jsonl", [row | {"completion": text} for text in (right, "no", right)])
    marks = [{"reward": reward, "correct": bool(reward)} for reward in (1, 0, 1)]
    assert user.json("task", "score", task, "rows.jsonl") == marks


def test_score_names_the_row_that_it_cannot_read(user):
    task_files.write_rows(user.folder / "rows.jsonl", [answers.ROW | {"completion": ""}, answers.ROW])
    assert "line 2: it has no column completion" in user.run("task", "score", "code", "rows.jsonl", code=2).stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("import no_such_package", "line 10: ModuleNotFoundError"),
        ("def reward(completions, **_): return [int(one[0]['content']) for one in completions]", "line 10: ValueError"),
        ("open('beside.txt')", "tried as on a host"),
        ("import os; problems += [os.urandom(8).hex()]", "differ from one time to the next"),
    ],
)
def test_a_bad_script_is_refused_before_anything_is_rented(user, market, tiny_model, change, message):
    (user.folder / "mine.py").write_text(task_files.SCRIPT + change)
    (user.folder / "beside.txt").touch()
    up = ["up", "--provider", "octa", "--yes", "--model", tiny_model, "--task", "mine.py"]
    assert message in user.run(*up, code=2).stderr and not market.orders
    assert not list((user.state / "tasks").iterdir())


def test_a_hub_or_a_server_that_cannot_be_had_is_refused_before_anything_is_rented(user, market):
    user.environment["HF_HUB_OFFLINE"] = "1"  # or the library tries again for a minute
    up = ["up", "--provider", "octa", "--yes", "--task"]
    assert "cannot load openai/gsm8k from the Hub" in user.run(*up, "gsm8k", code=2).stderr
    assert "cannot reach a server on this machine" in user.run(*up, f"openenv:{NOWHERE}", code=2).stderr
    assert not market.orders


def test_a_plan_for_code_counts_the_rows_and_takes_coder_models(user, market):
    task_files.write_rows(user.folder / "a.jsonl", task_files.functions(16) + task_files.functions(1))
    plan = user.json("up", "--provider", "octa", "--task", "code:a.jsonl", "--dry-run")
    assert plan["notes"] == ["code:a.jsonl has 16 problems, 2 of them held out; rows dropped: 1 duplicate"]
    assert [("Qwen2.5-Coder" in node["model"], node["task"]) for node in plan["nodes"]] == [(True, "code:a.jsonl")]
