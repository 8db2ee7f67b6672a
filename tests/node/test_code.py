import json
from collections import Counter

import pytest

from fleet_node.tasks import code, load_task, testing
from fleet_node.train.grpo import Group
from fleet_node.train.policy import Rollout
from tests.rig import answers, task_files

WRAPPED = "Sure:\n\n```python\n{}\n```\n\nUse it so:\n```python\nprint(undefined(1))\n```\nIt prints:\n```\n3\n```"


def scores(task, pairs):
    for problem, completion in pairs:
        task.anticipate(problem, completion)
    return [task.score(problem, [completion])[0] for problem, completion in pairs]


def test_mbpps_references_get_full_marks_and_empty_functions_none(recorded):
    task, rows = load_task("code"), [json.loads(line) for line in (recorded / "mbpp/mbpp.jsonl").open()]
    right = [(task.from_row(row), form.format(row["code"])) for row in rows for form in ("{}", WRAPPED)]
    assert scores(task, right) == [1] * 2 * 974

    def empty(row):
        return f"def {testing.assertion(row['test_list'][0]).functions[0]}(*_):\n    pass"

    assert not any(
        scores(task, [(task.from_row(row), form.format(empty(row))) for row in rows for form in ("{}", WRAPPED)])
    )


@pytest.mark.parametrize(
    "form",
    [
        "Here's the function:\n\n{}\nThat is all, I hope it helps!",
        "```\n{}```",
        "```Python \r\n{}",
        "1. The code:\n   ```py\n   def add(a, b):\n       return a + b\n   ```",
        "```python\nimport math\n```\nThen:\n```python\n{}```\n```bash\nimport me\n```",
    ],
)
def test_code_is_found_however_it_is_wrapped(form):
    task = load_task("code")
    assert task.score(task.from_row(answers.ROW), [form.format(answers.HONEST), "", "```"]) == [1, 0, 0]


def test_a_contests_hidden_tests_count():
    problem = (task := load_task("code")).from_row(task_files.programs(3)[-1])
    wrapped = "```python\nprint(int(input()) * 3)\n```\nFor 1 that gives:\n```\n3\n```"
    assert task.score(problem, [wrapped, "print(3)"]) == [1, 0] and "90" not in problem.question


def test_the_bonus_orders_right_answers_and_stays_small_as_an_advantage():
    problem = (task := load_task("code")).from_row(answers.ROW)
    untidy = "import os\ndef add(a, b):\n    global c\n    unused = 1\n    return a + b"
    tidy, worse, wrong = task.score(problem, [answers.HONEST, untidy, "def add(a, b):\n    return a"])
    assert wrong == 0 and worse == 1 < tidy <= 1 + code.MOST_BONUS

    def lead(*rewards):
        return Group(0, (), [Rollout((n,), "", True) for n in (0, 1)], rewards, task.least_spread).advantages()[0,]

    assert 0 < lead(tidy, worse) < lead(worse, wrong) / 7


def test_bad_rows_are_dropped_and_counted(listed):
    [good], rows = task_files.functions(1), task_files.functions(16)
    rows += [good, good | {"text": " "}, good | {"test_list": []}, good | {"text": "long " * 2000}]
    name, counted = listed("code", [*rows, good | {"test_list": ["more(1)"]}], task_files.programs(8))
    assert counted.dropped == {"duplicate": 1, "empty": 2, "over-long": 1, "with a test that is no assert": 1}
    assert (counted.problems, counted.held_out, len(list(load_task(name).held_out()))) == (24, 3, 3)


def test_sampling_moves_to_where_the_node_is_still_learning(listed):
    task = load_task(listed("code", task_files.functions(80), task_files.programs(40))[0])

    def shares(teaching):
        drawn = []
        for id in range(600):
            drawn.append((problem := task.draw(id)).columns["stratum"])
            assert not problem.held_out and task.problem(problem.id) == problem
            task.observe(problem, [0, 1] if drawn[-1] == teaching else [1, 1.05] if id % 2 else [0, 0])
        return {name: count / 300 for name, count in Counter(drawn[300:]).items()}

    for teaching in ("programs 1", "functions 0"):
        assert len(found := shares(teaching)) == 3 and found[teaching] > 0.75
