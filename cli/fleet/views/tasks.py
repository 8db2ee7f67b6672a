"""`task list` and `task score`."""

import statistics
from collections.abc import Sequence
from typing import Any

from fleet.views.terminal import out, say, table
from fleet_node.contract.catalogue import TASKS
from fleet_node.contract.jobs import Score

_SHOWN_ROWS = 40


def as_json() -> list[dict[str, Any]]:
    return [
        {"name": task.usage or kind, "about": task.about, "runs_code": task.runs_code, "train": task.training}
        for kind, task in TASKS.items()
    ]


def show_list() -> None:
    out.print(table(["Task", "Problems"], [(one["name"], one["about"]) for one in as_json()]))
    say("A task with a data set also takes yours, as in gsm8k:train.jsonl or code:me/my-set.", "dim")


def show_scores(scores: Sequence[Score]) -> None:
    if not scores:
        say("The file has no rows.")
        return
    rows = [(n, f"{one.reward:.3g}", "right" if one.correct else "") for n, one in enumerate(scores[:_SHOWN_ROWS], 1)]
    out.print(table([">Row", ">Reward", ""], rows))
    right, mean = sum(one.correct for one in scores), statistics.fmean(one.reward for one in scores)
    more = "; --json lists them all" * (len(scores) > _SHOWN_ROWS)
    say(f"{right} of {len(scores)} are right, with a mean reward of {mean:.3f}{more}.")
