"""Held-out exams: the one that a node sets itself, and the judge's."""

import itertools
import logging
from collections.abc import Callable, Iterator, Sequence

from fleet_node.contract.jobs import Exam, Marks
from fleet_node.tasks import load_task
from fleet_node.tasks.task import RIGHT, BadTask, Problem, Task
from fleet_node.train.passes import Tokens
from fleet_node.train.policy import Policy

log = logging.getLogger(__name__)
_CHARACTERS_A_TOKEN = 3


def task_for(name: str, policy: Policy) -> Task:
    (task := load_task(name)).says_yes = policy.says_yes
    return task


def are_right(
    policy: Policy, task: Task, paper: Sequence[tuple[Problem, Tokens]], at_once: int, length: int, temperature: float
) -> Iterator[bool]:
    for start in range(0, len(paper), at_once):
        yield from _are_right(policy, task, paper[start : start + at_once], length, temperature)


def _are_right(
    policy: Policy, task: Task, page: Sequence[tuple[Problem, Tokens]], length: int, temperature: float
) -> Iterator[bool]:
    problems, prompts = zip(*page, strict=True)
    answers = policy.complete(prompts, length, temperature, lambda place, text: task.anticipate(problems[place], text))
    for problem, answer in zip(problems, answers, strict=True):
        task.anticipate(problem, answer.text)
    for problem, answer in zip(problems, answers, strict=True):
        try:
            yield task.score(problem, [answer.text])[0] >= RIGHT
        except BadTask as error:
            log.warning("an answer in the exam counts as wrong: %s", error)
            yield False


def sit(policy: Policy, task: Task, exam: Exam, step: int, at_once: int, on_progress: Callable[[str], None]) -> Marks:
    """Greedy, and on problems that are chosen without a tokeniser, so that unlike models can be compared."""
    short = (one for one in task.held_out() if len(one.question) <= _CHARACTERS_A_TOKEN * exam.max_prompt_length)
    paper = [(one, policy.prompt_tokens(one.question, one.earlier)) for one in itertools.islice(short, exam.problems)]

    def marks(who: str) -> str:
        found = ""
        for is_right in are_right(policy, task, paper, at_once, exam.max_completion_length, 0):
            found += str(int(is_right))
            on_progress(f"{who} has answered {len(found) * 4 // len(paper) * 25}%")
        return found

    done = Marks(id=exam.id, step=step, trained=marks("it"))
    if not exam.with_base:
        return done
    with policy.untrained():
        return done.but(base=marks("its base model"))
