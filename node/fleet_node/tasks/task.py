"""The interface of a task, and the split between training and held-out problems."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

PROBLEM_IDS = 2**31
HELD_OUT_ONE_IN = 8
RIGHT = 1.0
"""An answer counts as right from this reward on."""
_MOST_SCORERS = 8

Row = dict[str, Any]


class BadTask(Exception):
    """A task's file, row, function or server is at fault. The message is for the user."""


def text_hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:8])


def problem_id(stream: str, position: int) -> int:
    """Each run walks its own endless sequence of problems."""
    return text_hash(f"{stream}/{position}") % PROBLEM_IDS


@dataclass(frozen=True)
class Problem:
    id: int
    question: str
    columns: Row
    """What the reward needs beside the completion."""
    earlier: Sequence[dict[str, str]] = ()
    """The messages before the question."""
    in_exam: bool | None = None
    """Where the task has a split of its own."""

    def __hash__(self) -> int:
        return hash((self.id, self.question))

    @property
    def held_out(self) -> bool:
        # By text, because many ids give the same question.
        return text_hash(self.question) % HELD_OUT_ONE_IN == 0 if self.in_exam is None else self.in_exam


class Task(ABC):
    least_spread = 0.0
    """Differences of reward that are smaller than this are not scaled up to a whole advantage."""
    says_yes: Callable[[str], bool]
    """Puts a question to a frozen model. Whoever holds one sets it."""

    @abstractmethod
    def problem(self, id: int) -> Problem:
        """The same problem on every node, for any id below PROBLEM_IDS."""

    @abstractmethod
    def reward(self, problem: Problem, completion: str) -> float: ...

    def score(self, problem: Problem, completions: Sequence[str]) -> list[float]:
        return [self.reward(problem, completion) for completion in completions]

    def held_out(self, search: int = 20_000) -> Iterator[Problem]:
        """Distinct held-out problems, in the same order on every node."""
        seen = set()
        for problem in map(self.problem, range(search)):
            if problem.held_out and problem.question not in seen:
                seen.add(problem.question)
                yield problem

    def from_row(self, row: Row) -> Problem:
        """For `task score`."""
        if not str(id := row.get("id", "")).isdecimal() or int(id) >= PROBLEM_IDS:
            raise BadTask("it has no id, the whole number from which this task makes a problem")
        return self.problem(int(id))

    def draw(self, id: int) -> Problem:
        """What to train on for a random id."""
        return self.problem(id)

    def observe(self, problem: Problem, rewards: Sequence[float]) -> None:  # noqa: B027
        """How this node did on a problem that it drew."""

    def anticipate(self, problem: Problem, completion: str) -> None:  # noqa: B027
        """This will be scored soon."""


def scorer_count() -> int:
    return min(_MOST_SCORERS, int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1))


class SlowTask(Task):
    """Its reward waits for another process, so answers are scored side by side, and while others are sampled."""

    _MOST_PENDING = 4096

    def __init__(self) -> None:
        self._scorers = ThreadPoolExecutor(scorer_count(), "scorer")
        self._pending: dict[tuple[Problem, str], Future[float]] = {}

    def anticipate(self, problem: Problem, completion: str) -> None:
        if (problem, completion) not in self._pending:
            self._pending[problem, completion] = self._scorers.submit(self.reward, problem, completion)

    def score(self, problem: Problem, completions: Sequence[str]) -> list[float]:
        for completion in completions:
            self.anticipate(problem, completion)
        futures = {text: self._pending.pop((problem, text)) for text in dict.fromkeys(completions)}
        if len(self._pending) > self._MOST_PENDING:  # of iterations that were broken off
            self._pending.clear()
        return [futures[completion].result() for completion in completions]
