"""The user's own Python file: `problems`, and a `reward` in TRL's calling convention."""

import asyncio
import contextlib
import functools
import inspect
import json
import math
import random
import sys
import traceback
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fleet_node.contract.catalogue import SCRIPT
from fleet_node.tasks import rows
from fleet_node.tasks.listed import QUESTION, Dropped, ListedTask
from fleet_node.tasks.rows import Placed, field, text_of
from fleet_node.tasks.task import BadTask, Problem, Row

_PROBLEMS, _REWARDS = ("problems", "train_dataset", "dataset"), ("reward", "reward_funcs", "reward_func")


class Script(ListedTask):
    def __init__(self, folder: Path | None = None, path: Path | None = None) -> None:
        super().__init__(folder)
        self.path = path or (folder or Path()) / SCRIPT

    @contextlib.contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except BadTask:
            raise
        except (Exception, SystemExit) as error:
            lines = [one.lineno for one in traceback.extract_tb(error.__traceback__) if one.filename == str(self.path)]
            where = f"{self.path.name}, line {lines[-1]}" if lines else self.path.name
            raise BadTask(f"{where}: {type(error).__name__}: {error}") from error

    @functools.cached_property
    def _names(self) -> dict[str, Any]:
        sys.modules["fleet_task"] = module = types.ModuleType("fleet_task")
        module.__file__ = str(self.path)
        random.seed(0)
        with self._blamed():
            exec(compile(self.path.read_bytes(), self.path, "exec", dont_inherit=True), vars(module))
        return vars(module)

    def _defined(self, names: Sequence[str]) -> Any:
        for name in (name for name in names if name in self._names):
            return self._names[name]
        raise BadTask(f"{self.path.name} defines no `{names[0]}` (or {', '.join(names[1:])})")

    def rows_of(self, sources: list[str]) -> Iterator[tuple[Placed, bool | None]]:
        with self._blamed():
            found = found() if callable(found := self._defined(_PROBLEMS)) else found
            if isinstance(found, Mapping | str) or not isinstance(found, Iterable):
                raise BadTask(f"{self.path.name}: its problems must be a list of dicts or one split of a data set")
            placed = ((f"{self.path.name}, problem {number}", row) for number, row in enumerate(found, start=1))
            yield from ((one, None) for one in rows.bounded(placed))

    def from_row(self, row: Row) -> Problem:
        try:
            row = json.loads(json.dumps({"prompt": row} if isinstance(row, str) else dict(row)))
        except (TypeError, ValueError) as error:
            raise BadTask(f"it must be a dict of what JSON can hold: {error}") from error
        prompt = field(row, ("prompt", *QUESTION[::2]))
        messages = prompt if isinstance(prompt, list) else []
        if not all(isinstance(one, dict) and isinstance(one.get("content"), str) and "role" in one for one in messages):
            raise BadTask("each message of its prompt needs a role, and text as its content")
        if messages and messages[-1]["role"] != "user":
            raise BadTask("its prompt must end with the user's message")
        if not (question := text_of(prompt or None)):
            raise Dropped("empty")
        return Problem(0, question, row | {"prompt": prompt}, messages[:-1])

    def identity(self, problem: Problem) -> str:
        """One prompt may stand for many problems, as with a column of seeds."""
        return json.dumps(problem.columns, sort_keys=True)

    def reward(self, problem: Problem, completion: str) -> float:
        return self.score(problem, [completion])[0]

    def score(self, problem: Problem, completions: Sequence[str]) -> list[float]:
        """The weighted sum over its reward functions. As in TRL, one may give None where it does not apply."""
        columns = {"prompts" if name == "prompt" else name: value for name, value in problem.columns.items()}
        is_chat = isinstance(columns["prompts"], list)
        arguments = {name: [value] * len(completions) for name, value in columns.items() if name != "completion"}
        arguments["completions"] = [[{"role": "assistant", "content": t}] if is_chat else t for t in completions]
        totals = [0.0] * len(completions)
        with self._blamed():
            functions = [found] if callable(found := self._defined(_REWARDS)) else list(found)
            for function, weight in zip(
                functions, self._names.get("reward_weights", [1] * len(functions)), strict=True
            ):
                given = asyncio.run(given) if inspect.iscoroutine(given := function(**arguments)) else given
                if not isinstance(given, Iterable) or len(rewards := list(given)) != len(totals):
                    raise BadTask(
                        f"{self.path.name}: a reward function must return a list, a number for each completion"
                    )
                totals = [total + weight * float(one or 0) for total, one in zip(totals, rewards, strict=True)]
        if not all(map(math.isfinite, totals)):
            raise BadTask(f"{self.path.name}: a reward is not a finite number")
        return totals
