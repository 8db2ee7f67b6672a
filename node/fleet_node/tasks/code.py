"""MBPP and CodeContests: an answer is right if it passes every test, of which the prompt shows only the first."""

import functools
import json
import random
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from fleet_node.tasks import answers, syntax, testing
from fleet_node.tasks.listed import Dropped, ListedTask
from fleet_node.tasks.rows import HubSet, column_name, field, text_of
from fleet_node.tasks.task import RIGHT, BadTask, Problem, Row, SlowTask

MOST_BONUS = 0.05
_MOST_TESTS, _LONGEST_TEST = 12, 16 * 1024
_IN_A_BLOCK = "Answer with the code in a ```python block."
_LEAST_WEIGHT, _MEMORY = 0.05, 0.9
_CONTEST_TESTS = ("public_tests", "private_tests", "generated_tests")


def function_problem(text: str, tests: Sequence[str], setup: str = "", stratum: str = "") -> Problem:
    question = f"{text}\n\nIt should pass tests such as this one:\n{tests[0]}\n\n{_IN_A_BLOCK}"
    return Problem(0, question, {"asserts": list(tests), "setup": setup, "stratum": stratum})


def _nested(value: Any, kind: type) -> Any:
    """A table holds it as JSON."""
    try:
        value = json.loads(value) if isinstance(value, str) and value.strip() else value or kind()
    except ValueError:
        value = None
    if not isinstance(value, kind):
        raise BadTask(f"its tests are not a JSON {'list' if kind is list else 'object'}")
    return value


def _from_mbpp(row: Row) -> Problem:
    text, tests = text_of(field(row, ("text", "prompt", "question"))), [*map(text_of, _nested(row["test_list"], list))]
    if not (text and tests):
        raise Dropped("empty")
    if max(map(len, tests)) > _LONGEST_TEST:
        raise Dropped("over-long")
    if not all(map(testing.assertion, tests)):
        raise Dropped("with a test that is no assert")
    setup = "\n".join(map(text_of, [*_nested(row.get("test_imports"), list), row.get("test_setup_code")])).strip()
    lines = text_of(row.get("code")).count("\n") + 1
    return function_problem(text, tests, setup, f"functions {(lines > 4) + (lines > 9)}")


def _from_contest(row: Row) -> Problem:
    text, sets = (
        text_of(field(row, ("description", "text", "question"))),
        [_nested(row.get(n), dict) for n in _CONTEST_TESTS],
    )
    pairs = [pair for one in sets for pair in zip(one.get("input") or (), one.get("output") or (), strict=False)]
    if not (text and pairs):
        raise Dropped("empty")
    if not (tests := [[str(a), str(b)] for a, b in pairs if len(str(a)) + len(str(b)) <= _LONGEST_TEST][:_MOST_TESTS]):
        raise Dropped("over-long")
    if all(expected.strip() in text for _, expected in tests) and len({b.strip() for _, b in tests}) < 2:
        raise Dropped("passed by printing its example")
    rating = int(stated) if (stated := str(row.get("cf_rating"))).isdecimal() else 0
    stratum = f"programs {(rating > 0) + (rating > 1200) + (rating > 1900)}"
    question = f"{text}\n\nWrite a Python program that reads standard input and prints the answer. {_IN_A_BLOCK}"
    return Problem(0, question, {"inputs": tests, "stratum": stratum})


def code_of(problem: Problem, completion: str) -> str:
    return answers.program(completion) if "inputs" in problem.columns else answers.definitions(completion)


class Code(ListedTask, SlowTask):
    hub_sets: ClassVar = [
        HubSet("google-research-datasets/mbpp", "full"),
        # The solutions and the generated tests are most of its gigabytes.
        HubSet("deepmind/code_contests", None, ["description", "cf_rating", *_CONTEST_TESTS[:2]]),
    ]
    heading: ClassVar = ("text", "test_list", "description", *_CONTEST_TESTS)
    least_spread = 0.25  # or the bonus would be a whole advantage wherever all answers are right

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__(folder)
        self.signal: dict[str, float] = defaultdict(lambda: 0.5)
        """By stratum, the recent share of groups with both right and wrong answers."""

    def from_row(self, row: Row) -> Problem:
        row = {column_name(name): value for name, value in row.items()}
        field(row, ("test_list", *_CONTEST_TESTS))
        return _from_mbpp(row) if row.get("test_list") is not None else _from_contest(row)

    def identity(self, problem: Problem) -> str:
        return " ".join(problem.question.partition("\n\nIt should pass tests")[0].split())

    def reward(self, problem: Problem, completion: str) -> float:
        if len(completion) > syntax.LONGEST or not (code := code_of(problem, completion)).strip():
            return 0.0
        return float(self.passes(problem, code))

    def passes(self, problem: Problem, code: str) -> bool:
        if "inputs" in (columns := problem.columns):
            return testing.passes_inputs(code, columns["inputs"])
        return testing.passes_asserts(code, columns["setup"], columns["asserts"])

    def score(self, problem: Problem, completions: Sequence[str]) -> list[float]:
        """Right answers get a bonus for being tidier than the least tidy of them."""
        rewards = super().score(problem, completions)
        right = {text for text, reward in zip(completions, rewards, strict=True) if reward >= RIGHT}
        quality = {text: syntax.quality(code_of(problem, text)) for text in right if len(right) > 1}
        least = min(quality.values(), default=0)
        return [r + MOST_BONUS * (quality.get(t, least) - least) for t, r in zip(completions, rewards, strict=True)]

    @functools.cached_property
    def _strata(self) -> dict[str, list[Problem]]:
        strata = defaultdict(list)
        for problem in (problem for problem in self.problems if not problem.in_exam):
            strata[problem.columns["stratum"]].append(problem)
        return dict(strata)

    def draw(self, id: int) -> Problem:
        """More from the data sets and difficulties that still teach this node something."""
        dice, strata = random.Random(id), self._strata
        # A stratum of a handful must not be drilled.
        weights = [(_LEAST_WEIGHT + self.signal[name]) * min(len(problems), 100) for name, problems in strata.items()]
        return dice.choice(dice.choices(list(strata.values()), weights)[0])

    def observe(self, problem: Problem, rewards: Sequence[float]) -> None:
        name, is_mixed = problem.columns["stratum"], min(rewards) < RIGHT <= max(rewards)
        self.signal[name] += (1 - _MEMORY) * (is_mixed - self.signal[name])
