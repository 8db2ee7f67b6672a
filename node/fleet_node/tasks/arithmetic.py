"""Sums and differences of two numbers below 20: a task that a small model learns in minutes."""

from typing import Any

from fleet_node.tasks.task import Problem, Task, ends_with_number

_BELOW = 20


class Arithmetic(Task):
    def problem(self, id: int) -> Problem:
        # The odd multiplier shuffles the 800 questions, so that the first ids are a fair sample.
        rest, subtract = divmod(id * 337 % (2 * _BELOW**2), 2)
        a, b = divmod(rest, _BELOW)
        sign, answer = ("-", a - b) if subtract else ("+", a + b)
        return Problem(id, f"What is {a} {sign} {b}?", {"answer": answer})

    def reward(self, completions: list[str], **columns: Any) -> list[float]:
        return [float(ends_with_number(*pair)) for pair in zip(completions, columns["answer"], strict=True)]
