"""`code`, with problems that peers propose: how one is asked for, read, checked and kept."""

import ast
import dataclasses
import functools
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

from fleet_node.contract.exercise import Exercise
from fleet_node.sandbox.channel import Failed
from fleet_node.tasks import answers, syntax, testing
from fleet_node.tasks.code import Code, function_problem
from fleet_node.tasks.task import PROBLEM_IDS, Problem, Task, text_hash

LEVELS = (
    "trivial: one line solves it",
    "easy: it needs one loop or condition",
    "moderate: it needs a few steps and has an edge case",
    "hard: it needs a known algorithm",
    "very hard: it needs dynamic programming or a graph search",
)
FIRST_DIFFICULTY = 2.0
_AIM, _GAIN = 0.5, 0.2
_TOPICS = "strings lists integers dictionaries sets sorting matrices digits intervals bits primes tuples".split()  # noqa: SIM905
_KEPT, _MOST_DRAWS = 256, 4
_LONGEST_JUDGED = 4000
_EXAMPLE = "Write a function that doubles a number."
_REQUEST = """Invent a Python exercise about {topic}. Its difficulty is {level}.
Give the exercise in one sentence, then one code block with a solution and three asserts, in this form:

Exercise: {example}
```python
def double(n):
    return 2 * n

assert double(1) == 2
assert double(0) == 0
assert double(-4) == -8
```"""


def request_for(difficulty: float, dice: random.Random) -> str:
    """A difficulty between two levels mixes them."""
    level = min(int(difficulty + dice.random()), len(LEVELS))
    return _REQUEST.format(topic=dice.choice(_TOPICS), level=LEVELS[level - 1], example=_EXAMPLE)


def steered(difficulty: float, solve_rate: float) -> float:
    return min(max(difficulty + _GAIN * (solve_rate - _AIM), 1.0), len(LEVELS))


def read_exercise(completion: str) -> Exercise | None:
    text = completion.partition("```")[0].strip().removeprefix("Exercise:").strip()
    if not (tree := syntax.parse("\n".join(answers.python_blocks(completion)))):
        return None
    try:
        tests = [ast.unparse(statement) for statement in tree.body if isinstance(statement, ast.Assert)]
        tree.body = [statement for statement in tree.body if not isinstance(statement, ast.Assert)]
        return Exercise(text=text, solution=ast.unparse(tree), tests=list(dict.fromkeys(tests))[:12])
    except (ValueError, RecursionError):
        return None


def problem_of(exercise: Exercise) -> Problem:
    problem = function_problem(exercise.text, exercise.tests, stratum="proposed")
    return dataclasses.replace(problem, id=PROBLEM_IDS + text_hash(exercise.model_dump_json()) // 4, in_exam=False)


class CodeZero(Code):
    def __init__(self, folder: Path | None = None) -> None:
        super().__init__(folder)
        self._proposed: dict[int, Problem] = {}
        self._draws_left: dict[int, int] = {}

    def problem(self, id: int) -> Problem:
        """Raises LookupError for a proposed one that this node has not admitted."""
        return super().problem(id) if id < PROBLEM_IDS else self._proposed[id]

    def draw(self, id: int) -> Problem:
        """Half from the proposed problems while there are any, those that were tried least first."""
        if id % 2 or not self._draws_left:
            return super().draw(id)
        chosen = max(reversed(self._draws_left), key=self._draws_left.__getitem__)
        self._draws_left[chosen] -= 1
        if not self._draws_left[chosen]:
            del self._draws_left[chosen]
        return self._proposed[chosen]

    def admit(self, exercise: Exercise, to_solve: bool) -> Problem | None:
        """Keep it if it is new, its solution passes, and no trivial answer does."""
        problem = problem_of(exercise)
        known = {_EXAMPLE, *map(self.identity, self._proposed.values())}
        if self.identity(problem) in known or self.identity(problem) in self._exam_questions:
            return None
        if not all(map(testing.assertion, exercise.tests)) or not self.passes(problem, exercise.solution):
            return None
        if any(self.passes(problem, code) for code in self._trivial_answers(exercise)):
            return None
        self._proposed[problem.id] = problem
        self._draws_left |= {problem.id: _MOST_DRAWS} if to_solve else {}
        if len(self._proposed) > _KEPT:
            self._draws_left.pop(self._proposed.pop(next(iter(self._proposed))).id, None)
        return problem

    @functools.cached_property
    def _exam_questions(self) -> set[str]:
        return set(map(self.identity, self.held_out()))

    def _trivial_answers(self, exercise: Exercise) -> Iterator[str]:
        """Nothing, the first argument, and whatever the test in the prompt wants."""
        cut = [one for one in map(testing.assertion, exercise.tests) if one]
        for result in dict.fromkeys(["None", "first", self._shown_value(exercise, cut[0])]):
            names = sorted({name for one in cut for name in one.functions})
            yield "".join(f"def {name}(first=None, *_, **__):\n    return {result}\n" for name in names)

    def _shown_value(self, exercise: Exercise, shown: testing.Assertion) -> str:
        try:
            return repr(testing.values_of(exercise.solution, "", shown.calls)[0])
        except (Failed, ValueError, RecursionError):
            return "None"


class JudgedCodeZero(CodeZero):
    """Nothing is run. A frozen model says whether the tests would pass."""

    def anticipate(self, problem: Problem, completion: str) -> None:
        """The model is busy sampling."""

    def score(self, problem: Problem, completions: Sequence[str]) -> list[float]:
        distinct = list(dict.fromkeys(completions))
        rewards = dict(zip(distinct, Task.score(self, problem, distinct), strict=True))
        return [rewards[completion] for completion in completions]

    def passes(self, problem: Problem, code: str) -> bool:
        if not (bare := syntax.without_prose(code)) or len(bare) > _LONGEST_JUDGED:
            return False
        columns = problem.columns
        tests = columns.get("asserts") or [f"Input:\n{a}\nOutput:\n{b}" for a, b in columns["inputs"][:2]]
        shown = "\n".join(tests)[:1500]
        return self.says_yes(
            f"```python\n{bare}\n```\n\nTests:\n{shown}\n\nDoes the code pass every test? Say Yes or No."
        )

    def _shown_value(self, exercise: Exercise, shown: testing.Assertion) -> str:
        return repr(shown.expected)
