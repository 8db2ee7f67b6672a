"""Small data sets of our own, in the shapes of the public ones."""

import json

from fleet_node.contract.catalogue import TaskName
from fleet_node.contract.jobs import Preparation, Prepared
from fleet_node.results.preparing import prepare

SCRIPT = """
BRIEF = {"role": "system", "content": "Be brief."}
problems = [
    {"prompt": [BRIEF, {"role": "user", "content": f"What is {a} + {b}?"}], "sum": a + b}
    for a in range(8) for b in range(8)
]

def reward(completions, sum, **_):
    return [float(str(right) in one[0]["content"].split()[-1:]) for one, right in zip(completions, sum)]
"""
TABLE = "question,answer\n" + "".join(f"What is {a} + {b}?,{a + b}\n" for a in range(8) for b in range(8))


def sums(count):
    return [
        {"question": f"Ann has {n} eggs and gets 2. How many has she?", "answer": f"{n} + 2\n#### {n + 2}"}
        for n in range(count)
    ]


def functions(count):
    return [
        {
            "text": f"Write a function that adds {n} to a number.",
            "code": "def more(x):\n" + "    pass\n" * (n % 2 * 5) + f"    return x + {n}",
            "test_list": [f"assert more({x}) == {x + n}" for x in (1, 5, 9)],
        }
        for n in range(1, count + 1)
    ]


def programs(count):
    return [
        {
            "description": f"Read a number and print it times {n}.",
            "cf_rating": 800,
            "public_tests": {"input": ["1\n"], "output": [f"{n}\n"]},
            "private_tests": {"input": ["7\n", "30\n"], "output": [f"{7 * n}\n", f"{30 * n}\n"]},
        }
        for n in range(1, count + 1)
    ]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def prepared(tasks_folder, kind, *sources):
    """In this process: the name for a node that has FLEET_TASKS, and what was counted."""
    name = TaskName(kind, "|".join(map(str, sources)), f"{len(list(tasks_folder.iterdir())):016x}")
    (folder := tasks_folder / name.digest).mkdir()
    counted = prepare(Preparation(task=str(TaskName(kind, name.source)), folder=folder), print)
    return str(name), Prepared.model_validate_json(counted)
