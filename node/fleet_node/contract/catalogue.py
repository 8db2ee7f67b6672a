"""The tasks that exist, with what the controller must know to size and install each."""

import re
from dataclasses import dataclass
from hashlib import sha256
from pathlib import PurePosixPath
from typing import Any, Literal, Self

from fleet_node.contract.spec import Device, Role, Training

TASKS_VARIABLE = "FLEET_TASKS"
"""Names the folder that holds prepared tasks, each under its digest and with these files."""
PROBLEMS = "problems.jsonl"
SCRIPT = "task.py"
TABLES = (".csv", ".tsv", ".jsonl", ".json", ".ndjson", ".parquet")


@dataclass(frozen=True)
class TaskEntry:
    factory: str
    """`module:callable` in fleet_node.tasks."""
    about: str
    training: Training
    locks: tuple[str, ...] = ()
    """Locks in node/locks that it needs beside torch's."""
    source: Literal["generated", "listed", "served"] = "generated"
    usage: str | None = None
    """How it is named, where that is not by its key alone."""
    writes_code: bool = False
    runs_code: bool = False
    roles: tuple[Role, ...] = ()
    """Beside that of a solver, in the order in which the largest cards take them."""


_SHORT = Training(learning_rate=3e-4, max_prompt_length=128, max_completion_length=16, eval_steps=4)
_WORKED = Training(learning_rate=2e-5, max_prompt_length=768, max_completion_length=256, eval_steps=25)
_LONG = _WORKED.but(max_prompt_length=512, max_completion_length=768)
_CODE = _WORKED.but(max_completion_length=384)
_OWN = _WORKED.but(learning_rate=5e-5, max_prompt_length=512)


def _coding(factory: str, about: str, runs_code: bool = True, **others: Any) -> TaskEntry:
    return TaskEntry(factory, about, _CODE, writes_code=True, runs_code=runs_code, **others)


TASKS = {
    "arithmetic": TaskEntry("arithmetic:Arithmetic", "Sums and differences below 20", _SHORT),
    "reasoning-easy": TaskEntry("reasoning:EasyReasoning", "Small sums, products, gcd and lcm", _SHORT, ("reasoning",)),
    "reasoning": TaskEntry("reasoning:Reasoning", "RL-Swarm's nine reasoning-gym puzzles", _WORKED, ("reasoning",)),
    "gsm8k": TaskEntry("maths:Gsm8k", "School maths", _CODE.but(max_prompt_length=320), ("maths",), "listed"),
    "dapo-math": TaskEntry("maths:DapoMath", "Competition maths", _LONG, ("maths",), "listed"),
    "code": _coding("code:Code", "MBPP and CodeContests, scored by their tests", source="listed"),
    "codezero": _coding(
        "codezero:CodeZero", "The same, with problems that nodes propose", source="listed", roles=("proposer",)
    ),
    "codezero-judged": _coding(
        "codezero:JudgedCodeZero",
        "The same, scored by frozen models; nothing is run",
        runs_code=False,
        source="listed",
        roles=("evaluator", "proposer"),
    ),
    "2048": _coding("game2048:Game2048", "Write a strategy that plays 2048", locks=("games",)),
    "served-2048": _coding(
        "game2048:Served2048",
        "The same, on an OpenEnv server",
        locks=("games", "openenv"),
        source="served",
        usage="2048:URL",
    ),
    "openenv": TaskEntry("environment:Environment", "Any OpenEnv server", _OWN, ("openenv",), "served", "openenv:URL"),
    "questions": TaskEntry(
        "questions:Questions", "Your questions and answers", _OWN, (), "listed", "FILE.csv, FILE.jsonl"
    ),
    "script": TaskEntry("script:Script", "Your problems and reward function", _OWN, ("maths",), "listed", "FILE.py"),
}

DEFAULT_TASK: dict[Device, str] = {"cuda": "reasoning", "cpu": "reasoning-easy"}


@dataclass(frozen=True)
class TaskName:
    """`KIND[:SOURCE][@DIGEST]`. The digest is that of the prepared problems, so a run's task cannot change under it."""

    kind: str
    source: str = ""
    """A server's address, or data sets and files with a bar between them."""
    digest: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"([^:@]+)(?::(.*?))?(?:@([0-9a-f]{16}))?", text, re.DOTALL)
        assert found, text
        return cls(found[1], found[2] or "", found[3] or "")

    def __str__(self) -> str:
        return self.kind + f":{self.source}" * bool(self.source) + f"@{self.digest}" * bool(self.digest)

    @property
    def entry(self) -> TaskEntry:
        return TASKS[self.kind]

    @property
    def is_served(self) -> bool:
        return self.entry.source == "served"

    @property
    def sources(self) -> list[str]:
        return self.source.split("|") if self.source and not self.is_served else []

    @property
    def files(self) -> list[str]:
        return [source for source in self.sources if source.startswith("/")]

    @property
    def title(self) -> str:
        """For people, strangers among them: without folders, addresses or the digest."""
        names = ",".join(PurePosixPath(one).name if one in self.files else one for one in self.sources)
        if self.kind in ("questions", "script"):
            return names
        return self.kind.removeprefix("served-") + f":{names}" * bool(names)


def entry_of(task: str) -> TaskEntry:
    return TaskName.parse(task).entry


def title_of(task: str) -> str:
    return TaskName.parse(task).title


def mark_of(task: str) -> str:
    """The same on every machine that has the same problems. It gives away no folder or address."""
    name = TaskName.parse(task)
    return str(TaskName(name.kind, "", name.digest or (name.source and sha256(name.source.encode()).hexdigest()[:16])))
