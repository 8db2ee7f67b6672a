"""The interface of a task, and the split between training and held-out problems."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

PROBLEM_IDS = 2**31
_HELD_OUT_ONE_IN = 8
_NUMBER = re.compile(r"(?:(?<![\d)])-)?\d+(?:\.\d+)?", re.ASCII)


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])


def problem_id(stream: str, position: int) -> int:
    """Each run walks its own endless sequence of problems."""
    return _hash(f"{stream}/{position}") % PROBLEM_IDS


def ends_with_number(text: str, expected: int | str) -> bool:
    numbers = _NUMBER.findall(text)
    return bool(numbers) and Decimal(numbers[-1]) == Decimal(expected)


@dataclass(frozen=True)
class Problem:
    id: int
    question: str
    columns: dict[str, Any]
    """What the reward function needs beside the completion."""

    @property
    def held_out(self) -> bool:
        # By text, because many ids give the same question.
        return _hash(self.question) % _HELD_OUT_ONE_IN == 0


class Task(ABC):
    @abstractmethod
    def problem(self, id: int) -> Problem:
        """The same problem on every node, for any id below PROBLEM_IDS."""

    @abstractmethod
    def reward(self, completions: list[str], **columns: Any) -> list[float]:
        """In TRL's convention: `prompts` and each column arrive as lists, one entry for each completion."""

    def score(self, problem: Problem, completions: Sequence[str]) -> list[float]:
        columns = {"prompts": problem.question, **problem.columns}
        return self.reward(list(completions), **{name: [value] * len(completions) for name, value in columns.items()})

    def held_out(self, search: int = 20_000) -> Iterator[Problem]:
        """Distinct held-out problems, in the same order on every node."""
        seen = set()
        for problem in map(self.problem, range(search)):
            if problem.held_out and problem.question not in seen:
                seen.add(problem.question)
                yield problem
