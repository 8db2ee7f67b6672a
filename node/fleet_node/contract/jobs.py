"""What the controller asks of the node's code beside training, and what it gets back."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from fleet_node.contract.spec import Run, Size
from fleet_node.contract.status import NodeStatus
from fleet_node.contract.value import Count, Positive, Value

MOST_PROBLEMS = 2000


class Exam(Value):
    """The same one gives every model the same questions."""

    id: str
    problems: Positive
    max_prompt_length: Positive
    max_completion_length: Positive
    with_base: bool = False


class Marks(Value):
    """A 1 for each right answer and a 0 for each wrong one."""

    id: str
    step: Count
    trained: str = Field(pattern=r"^[01]+$", max_length=MOST_PROBLEMS)
    base: str | None = Field(default=None, pattern=r"^[01]+$", max_length=MOST_PROBLEMS)


class Trained(Value):
    """A run's model, as two folders on the user's machine."""

    run: Run
    step: Count
    base: Path
    adapter: Path


class Sitting(Value):
    model: Trained
    size: Size
    exam: Exam


class Turn(Value):
    model: Trained
    size: Size
    messages: list[dict[str, str]]


class Conversion(Value):
    model: Trained
    format: Literal["merged", "gguf"]
    out: Path
    """A folder for a merged model, and a file for a GGUF."""


class Preparation(Value):
    """Check a task. If its problems are a list, write them into the folder."""

    task: str
    folder: Path


class Prepared(Value):
    problems: Count = 0
    held_out: Count = 0
    dropped: dict[str, Count] = {}


class Scoring(Value):
    task: str
    file: Path


class Score(Value):
    reward: float
    correct: bool


class Installation(Value):
    folder: Path


class Logbook(Value):
    project: str
    fleet: str
    node: str
    run: Run
    status: NodeStatus
    gauges: dict[str, float]


class Event(Value):
    """A line of a job's output. The last has its result or its error."""

    text: str | None = None
    result: str | None = None
    error: str | None = None
    is_bad_input: bool = False
