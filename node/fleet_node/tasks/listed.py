"""Tasks whose problems are a list. It is made once on the user's machine, so that every node has the very same."""

import functools
import json
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import ClassVar

from fleet_node.contract.catalogue import PROBLEMS
from fleet_node.contract.jobs import MOST_PROBLEMS
from fleet_node.tasks import rows
from fleet_node.tasks.rows import HubSet, Placed
from fleet_node.tasks.task import HELD_OUT_ONE_IN, BadTask, Problem, Row, Task, text_hash

LONGEST_QUESTION = 8000
QUESTION = ("question", "prompt", "problem")


class Dropped(Exception):
    """A row that is left out, for the reason given."""


class ListedTask(Task):
    hub_sets: ClassVar[list[HubSet]] = []
    heading: ClassVar[tuple[str, ...]] = (*QUESTION, "answer")

    def __init__(self, folder: Path | None = None) -> None:
        """Without a folder it has no problems, and can only read and score rows."""
        super().__init__()
        self.folder = folder

    @abstractmethod
    def from_row(self, row: Row) -> Problem:
        """Its id means nothing. Raises Dropped or BadTask."""

    @functools.cached_property
    def problems(self) -> list[Problem]:
        assert self.folder
        with (self.folder / PROBLEMS).open("rb") as lines:
            return [Problem(id, **json.loads(line)) for id, line in enumerate(lines)]

    def problem(self, id: int) -> Problem:
        return self.problems[id % len(self.problems)]

    def held_out(self, search: int = 0) -> Iterator[Problem]:
        return (problem for problem in self.problems if problem.in_exam)

    def rows_of(self, sources: list[str]) -> Iterator[tuple[Placed, bool | None]]:
        known = {one.name: one for one in self.hub_sets}
        for source in sources or known:
            if source.startswith("/"):
                yield from ((placed, None) for placed in rows.of_file(Path(source), self.heading))
            else:
                yield from rows.of_hub(
                    known.get(source) or HubSet(source.partition(":")[0], source.partition(":")[2] or None)
                )

    def gather(self, found: Iterable[tuple[Placed, bool | None]]) -> tuple[list[Row], Counter[str]]:
        """What `problems` reads, in an order that owes nothing to the rows' own, and the count of what was dropped."""
        kept, dropped = dict[int, Row](), Counter[str]()
        for (where, row), in_exam in found:
            try:
                problem = self.from_row(row)
                if len(problem.question) > LONGEST_QUESTION:
                    raise Dropped("over-long")
                if (key := text_hash(self.identity(problem))) in kept:
                    raise Dropped("duplicate")
            except Dropped as reason:
                dropped[str(reason)] += 1
            except BadTask as error:
                raise BadTask(f"{where}: {error}") from error
            else:
                kept[key] = {n: value for n, value in vars(problem).items() if n != "id"} | {"in_exam": in_exam}
        listed = [kept[key] for key in sorted(kept)]
        unsplit = [one for one in listed if one["in_exam"] is None]
        for rank, one in enumerate(unsplit):
            one["in_exam"] = rank < min(MOST_PROBLEMS, max(1, len(unsplit) // HELD_OUT_ONE_IN))
        if len({one["in_exam"] for one in listed}) < 2:
            why = "".join(f", {count} {reason}" for reason, count in dropped.items())
            raise BadTask(
                f"it has {len(listed)} usable problems{why}, and it needs one to train on and one to hold out"
            )
        return listed, dropped

    def identity(self, problem: Problem) -> str:
        """What makes two problems the same."""
        return " ".join(" ".join([*(one["content"] for one in problem.earlier), problem.question]).split())
