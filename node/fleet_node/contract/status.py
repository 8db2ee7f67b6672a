"""What a node says of itself, and what that means for its health."""

from typing import Annotated, Literal

from pydantic import Field

from fleet_node.contract.roster import PeerId
from fleet_node.contract.spec import Role, Size
from fleet_node.contract.value import Count, Port, Value

HEARTBEAT_SECONDS = 1.0
SILENT_AFTER_SECONDS = 60.0
STALLED_AFTER_SECONDS = 600.0
START_SECONDS = 3600.0
"""For downloading and loading a model."""
NO_SIGNAL_AFTER_STEPS = 20

Refusal = Literal[
    "malformed",
    "forged",
    "non-member",
    "held-out",
    "too-long",
    "no-signal",
    "unknown-problem",
    "unscored",
    "not-its-role",
    "bad-problem",
    "implausible",
    "replayed",
    "unasked",
    "oversized",
    "too-fast",
]
MOST_BLAMED = 16
STRANGERS = "strangers"
"""Stands for every peer that is no member."""
Health = Literal["starting", "training", "no-signal", "finished", "running", "restarting", "stalled", "failed", "down"]
UNDER_WAY = ("training", "no-signal", "finished", "running", "restarting")
NUMBER_NAME = r"^[A-Za-z_][A-Za-z0-9_]{0,39}$"
MOST_NUMBERS = 32


class Progress(Value):
    """A run's totals. They are checkpointed, so they survive restarts."""

    step: Count = 0
    updates: Count = 0
    last_update_step: Count = 0
    position: Count = 0
    """How many problems the node has drawn."""
    tokens: Count = 0
    groups_adopted: Count = 0
    reward: float | None = None
    loss: float | None = None
    accuracy: float | None = None
    first_accuracy: float | None = None
    proposals: Count = 0
    proposals_kept: Count = 0
    difficulty: float | None = None
    """What it asks of its proposals, from 1 to 5."""


class ProgramStatus(Value):
    """Of a workload's copy."""

    state: Literal["starting", "running", "restarting"] = "starting"
    advances: Count = 0
    """How often its log has shown progress."""
    numbers: dict[Annotated[str, Field(pattern=NUMBER_NAME)], float] = Field(default={}, max_length=MOST_NUMBERS)
    last_end: str | None = Field(default=None, max_length=500)
    warning: str | None = Field(default=None, max_length=500)
    kept: str | None = Field(default=None, max_length=64)
    """It changes whenever the kept files do."""


class NodeStatus(Value):
    """All times are by the host's clock."""

    generation: Count
    pid: Count
    starts: Count
    started_at: float
    written_at: float
    error: str | None = Field(default=None, max_length=2000)
    is_hosts_fault: bool = False
    """The error came from the card, the disk or the network, so another host might not have it."""
    finished: bool = False
    """It has taken its last step and saved. A rental's backstop looks for this."""
    progress: Progress = Progress()
    loaded_at: float | None = None
    last_step_at: float | None = None
    last_update_at: float | None = None
    step_seconds: float | None = None
    takes_exams: bool = False
    examined_at: float | None = None
    """When it last got further with the judge's exam, during which it takes no step."""
    checkpoint_step: Count | None = None
    swarm_port: Port | None = None
    stepped_down_to: Size | None = None
    """Its batch, where running out of memory has made it smaller than planned."""
    role: Role | None = None
    alone: str | None = Field(default=None, max_length=300)
    """Why it can have no peers."""
    peers: Count = 0
    groups_refused: dict[Refusal, Count] = {}
    refused_from: dict[PeerId | Literal["strangers"], dict[Refusal, Count]] = Field(default={}, max_length=MOST_BLAMED)
    """For the peers with the most refusals."""
    doors_entered: tuple[PeerId, ...] = Field(default=(), max_length=16)
    """The members that it calls at their own address, with no bridge."""
    resident_bytes: Count | None = None
    gpu_peak_bytes: Count | None = None
    program: ProgramStatus | None = None

    def health(self, now: float) -> Health:
        if now - self.written_at > SILENT_AFTER_SECONDS:
            return "down"
        if self.error:
            return "failed"
        if self.program:
            return self.program.state
        if self.finished:
            return "finished"
        if self.loaded_at is None:
            return "starting" if now - self.started_at <= START_SECONDS else "stalled"
        if now - max(self.last_step_at or self.loaded_at, self.examined_at or 0) > max(
            STALLED_AFTER_SECONDS, 10 * (self.step_seconds or 0)
        ):
            return "stalled"
        if self.last_step_at is None:
            return "starting"
        idle_steps = self.progress.step - self.progress.last_update_step
        return "training" if self.progress.updates and idle_steps < NO_SIGNAL_AFTER_STEPS else "no-signal"
