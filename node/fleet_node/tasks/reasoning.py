"""Mixes of reasoning-gym's generated problems, with a reward of 1 or 0."""

import contextlib
import io
import sys
import warnings
from abc import abstractmethod
from types import ModuleType
from typing import Any, ClassVar

from fleet_node.tasks.answers import ends_with_number, tagged
from fleet_node.tasks.task import PROBLEM_IDS, Problem, Row, Task

# reasoning-gym imports pycosat for a puzzle that is in no mix here. It builds only from C source, so it is not locked.
sys.modules.setdefault("pycosat", ModuleType("pycosat"))
with warnings.catch_warnings(action="ignore"):
    import reasoning_gym

_LONGEST_ANSWER = 1000
# propositional_logic takes any text between these for a variable, and builds the whole truth table in memory.
_CONNECTIVES = "\N{LOGICAL AND}\N{LOGICAL OR}→↔"
_MOST_CONNECTIVES = 8


class _Mix(Task):
    parts: ClassVar[list[tuple[str, dict[str, Any]]]]
    instruction = ""

    def __init__(self) -> None:
        self.datasets = [
            reasoning_gym.create_dataset(name, seed=0, size=PROBLEM_IDS, **config) for name, config in self.parts
        ]

    def problem(self, id: int) -> Problem:
        part = id % len(self.parts)
        with contextlib.redirect_stdout(io.StringIO()):  # bf prints a dot for each program
            entry = self.datasets[part][id]
        return Problem(id, entry["question"].strip() + self.instruction, {"part": part, "entry": entry})

    def reward(self, problem: Problem, completion: str) -> float:
        return float(self.is_right(completion, **problem.columns))

    def from_row(self, row: Row) -> Problem:
        """An entry as reasoning-gym makes it, or an id."""
        names, about = [name for name, _ in self.parts], row.get("metadata")
        if isinstance(about, dict) and about.get("source_dataset") in names and "answer" in row:
            return Problem(0, str(row.get("question")), {"part": names.index(about["source_dataset"]), "entry": row})
        return super().from_row(row)

    @abstractmethod
    def is_right(self, completion: str, part: int, entry: dict[str, Any]) -> bool: ...


class EasyReasoning(_Mix):
    """Small enough that a 135M model is sometimes right, which GRPO needs to start."""

    _TWO_TERMS: ClassVar = {"min_terms": 2, "max_terms": 2, "min_digits": 1, "max_digits": 1}
    parts: ClassVar = [
        ("chain_sum", _TWO_TERMS),
        ("chain_sum", _TWO_TERMS | {"min_digits": 2, "max_digits": 2}),
        ("basic_arithmetic", _TWO_TERMS | {"allow_parentheses": False, "allow_negation": False}),
        ("products", _TWO_TERMS),
        ("gcd", {"max_value": 20}),
        ("lcm", {"max_value": 10}),
    ]

    def is_right(self, completion: str, part: int, entry: dict[str, Any]) -> bool:
        return ends_with_number(completion, entry["answer"])


class Reasoning(_Mix):
    """The nine tasks of RL-Swarm's reasoning swarm, equally weighted, at their default difficulty."""

    instruction = "\n\nThink briefly, then put only the final answer between <answer> and </answer>."
    parts: ClassVar = [
        ("arc_1d", {}),
        ("base_conversion", {}),
        ("basic_arithmetic", {}),
        ("bf", {}),
        ("binary_matrix", {}),
        ("calendar_arithmetic", {}),
        ("decimal_arithmetic", {}),
        ("fraction_simplification", {}),
        ("propositional_logic", {}),
    ]

    def is_right(self, completion: str, part: int, entry: dict[str, Any]) -> bool:
        if not (answer := tagged(completion)) or len(answer) > _LONGEST_ANSWER:
            return False
        if self.parts[part][0] == "binary_matrix":
            # Its own verifier calls eval() on a wrong answer, which would run a peer's text as code.
            return bool(answer == entry["answer"])
        if sum(map(answer.count, _CONNECTIVES)) > _MOST_CONNECTIVES:
            return False
        try:
            return bool(self.datasets[part].score_answer(answer, entry) == 1.0)
        except (ArithmeticError, ValueError, RecursionError):  # "nan", "1e999999999", or a thousand negations
            return False
