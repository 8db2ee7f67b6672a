"""Any OpenEnv server. A problem is what it shows after a reset with the id as seed, and an answer is its actions."""

import contextlib
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from fleet_node.tasks import answers
from fleet_node.tasks.server import Rejected, Server, Session
from fleet_node.tasks.task import HELD_OUT_ONE_IN, BadTask, Problem, Task

_MOST_ACTIONS = 64
_SURVEYED, _SEARCHED = 32, 1200


def _objects_in(text: str) -> Iterator[dict[str, Any]]:
    decoder, end = json.JSONDecoder(), 0
    for _ in range(4 * _MOST_ACTIONS):
        if (start := text.find("{", end)) < 0:
            return
        end = start + 1
        with contextlib.suppress(ValueError, RecursionError):
            found, end = decoder.raw_decode(text, start)
            yield found


class Environment(Task):
    def __init__(self, url: str) -> None:
        self._server = Server(url)
        schema = self._server.action_schema()
        self._fields = {name: about for name, about in schema["properties"].items() if name != "metadata"}
        needed = schema["required"] or list(self._fields)
        is_text = len(needed) == 1 and self._fields.get(needed[0], {}).get("type") == "string"
        self._text_field: str | None = needed[0] if is_text and "enum" not in self._fields[needed[0]] else None
        with self._server.session() as session:
            first, again = ([self._question(session, seed) for seed in range(_SURVEYED)] for _ in range(2))
        if first != again:
            raise BadTask(f"{url} shows different things for the same seed, so answers could not be compared")
        self._has_few_questions = len(set(first)) < _SURVEYED // 2

    def _question(self, session: Session, seed: int) -> str:
        shown = {
            n: v for n, v in session.reset(seed).observation.items() if n != "metadata" and v not in (None, "", [])
        }
        only = next(iter(shown.values())) if len(shown) == 1 else None
        text = only if isinstance(only, str) else json.dumps(shown, ensure_ascii=False)
        if self._text_field:
            return text
        fields = json.dumps(self._fields)
        return f"{text}\n\nAnswer with your actions in order, each a JSON object with these fields:\n{fields}"

    def _problem(self, session: Session, id: int) -> Problem:
        in_exam = id % HELD_OUT_ONE_IN == 0 if self._has_few_questions else None
        return Problem(id, self._question(session, id), {}, in_exam=in_exam)

    def problem(self, id: int) -> Problem:
        with self._server.session() as session:
            return self._problem(session, id)

    def held_out(self, search: int = _SEARCHED) -> Iterator[Problem]:
        """All at once, so that the session is not held while the caller works."""
        with self._server.session() as session:
            found = [one for one in (self._problem(session, id) for id in range(search)) if one.held_out]
        return iter(found if self._has_few_questions else {one.question: one for one in found}.values())

    def reward(self, problem: Problem, completion: str) -> float:
        return self.score(problem, [completion])[0]

    def score(self, problem: Problem, completions: Sequence[str]) -> list[float]:
        with self._server.session() as session:
            return [self._play(session, problem, completion) for completion in completions]

    def _play(self, session: Session, problem: Problem, completion: str) -> float:
        """The sum of its steps' rewards, until the episode ends or an action is rejected."""
        if self._text_field:
            text = answers.definitions(completion) if self._text_field == "code" else completion.strip()
        actions = [{self._text_field: text}] if self._text_field else _objects_in(completion)
        session.reset(problem.id)
        total = 0.0
        with contextlib.suppress(Rejected):
            for action in itertools.islice(actions, _MOST_ACTIONS):
                total += (step := session.step(action)).reward
                if step.done:
                    break
        return total
