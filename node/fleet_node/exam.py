"""Held-out exams: the one that a node sets itself, and the judge's."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from fleet_node.contract.jobs import Exam, Marks
from fleet_node.tasks.task import Problem, Task
from fleet_node.train.passes import Tokens
from fleet_node.train.policy import Policy

_CHARACTERS_A_TOKEN = 3


def scores(
    policy: Policy, task: Task, paper: Sequence[tuple[Problem, Tokens]], at_once: int, length: int, temperature: float
) -> Iterator[float]:
    for start in range(0, len(paper), at_once):
        problems, prompts = zip(*paper[start : start + at_once], strict=True)
        answers = policy.complete(prompts, length, temperature)
        yield from (task.score(problem, [one.text])[0] for problem, one in zip(problems, answers, strict=True))


def sit(policy: Policy, task: Task, exam: Exam, step: int, at_once: int, on_progress: Callable[[str], None]) -> Marks:
    """Greedy, and on problems that are chosen without a tokeniser, so that unlike models can be compared."""
    short = (one for one in task.held_out() if len(one.question) <= _CHARACTERS_A_TOKEN * exam.max_prompt_length)
    paper = [(one, policy.prompt_tokens(one.question)) for one in itertools.islice(short, exam.problems)]

    def marks(who: str) -> str:
        found = ""
        for score in scores(policy, task, paper, at_once, exam.max_completion_length, 0):
            found += str(int(score >= 1))
            on_progress(f"{who} has answered {len(found) * 4 // len(paper) * 25}%")
        return found

    done = Marks(id=exam.id, step=step, trained=marks("it"))
    if not exam.with_base:
        return done
    with policy.untrained():
        return done.but(base=marks("its base model"))
