"""Sums and differences of two numbers below 20: a task that a small model learns in minutes."""

import re

from fleet_node.tasks.answers import ends_with_number
from fleet_node.tasks.task import Problem, Row, Task

_BELOW = 20


class Arithmetic(Task):
    def problem(self, id: int) -> Problem:
        # The odd multiplier shuffles the 800 questions, so that the first ids are a fair sample.
        rest, subtract = divmod(id * 337 % (2 * _BELOW**2), 2)
        a, b = divmod(rest, _BELOW)
        sign, answer = ("-", a - b) if subtract else ("+", a + b)
        return Problem(id, f"What is {a} {sign} {b}?", {"answer": answer})

    def reward(self, problem: Problem, completion: str) -> float:
        return float(ends_with_number(completion, problem.columns["answer"]))

    def from_row(self, row: Row) -> Problem:
        if re.fullmatch(r"-?[0-9]{1,100}", answer := str(row.get("answer")).strip()):
            return Problem(0, str(row.get("question", "")), {"answer": answer})
        return super().from_row(row)
