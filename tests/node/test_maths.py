import json

import pytest

from fleet_node.tasks import load_task
from tests.node.test_code import scores
from tests.rig import task_files


def test_gsm8k_agrees_with_every_labelled_answer_bare_and_wrapped(recorded):
    task, pairs, labels = load_task("gsm8k"), [], []
    for row in map(json.loads, (recorded / "gsm8k/example_model_solutions.jsonl").open()):
        for one in (value for value in row.values() if isinstance(value, dict)):
            wrapped = f"Sure, here is my working:\n```\n{one['solution']}\n```\nI hope that this helps!"
            pairs += [(task.from_row(row), text) for text in (one["solution"], wrapped)]
            labels += [float(one["is_correct"])] * 2
    assert len(labels) == 2 * 5276
    assert [pair[1] for pair, a, b in zip(pairs, scores(task, pairs), labels, strict=True) if a != b] == []


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Halve 3.", "solution": "\\frac{3}{2}"},
        {
            "prompt": [{"role": "user", "content": "Solve the following math problem step by step. Etc.\n\nHalve 3."}],
            "reward_model": {"ground_truth": "1.5", "style": "rule"},
        },
    ],
)
def test_both_shapes_of_dapo_math(row):
    problem = (task := load_task("dapo-math")).from_row(row)
    assert problem.question.startswith("Halve 3.")
    assert task.score(problem, ["So $\\boxed{\\dfrac{6}{4}}$.", "Answer: 1.5", "\\boxed{3}", ""]) == [1, 1, 0, 0]


def test_an_answer_that_takes_for_ever_is_wrong_and_the_next_is_scored():
    problem = (task := load_task("gsm8k")).from_row(task_files.sums(1)[0])
    assert task.score(problem, ["$\\boxed{9^{9^{9^{9^{9}}}}}$", "2"]) == [0, 1]


def test_a_hub_data_sets_own_test_split_is_held_out(listed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    (folder := tmp_path / "someone/sums").mkdir(parents=True)  # the library looks here before it asks the Hub
    rows = task_files.sums(30)
    task_files.write_rows(folder / "train.jsonl", rows[:21])
    task_files.write_rows(folder / "test.jsonl", rows[20:])
    name, counted = listed("gsm8k", "someone/sums")
    assert counted.dropped == {"duplicate": 1}
    assert {one.columns["answer"] for one in load_task(name).held_out()} == set(map(str, range(22, 32)))
