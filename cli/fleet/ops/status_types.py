"""What `status` and `list` tell. The fields are the keys of their JSON."""

from pathlib import Path

from fleet.ops.sharing import Sharing
from fleet.readings import Gpu
from fleet_node.contract.spec import Size
from fleet_node.contract.value import Value


class NodeReport(Value):
    name: str
    peer_id: str
    state: str
    task: str
    model: str
    gpu: str | None
    run: str
    saved_step: int | None
    """The newest checkpoint on this machine."""
    step: int | None = None
    updates: int | None = None
    reward: float | None = None
    accuracy: float | None = None
    first_accuracy: float | None = None
    peers: int | None = None
    groups_adopted: int | None = None
    stepped_down_to: Size | None = None
    alone: str | None = None
    role: str | None = None
    proposals: int | None = None
    proposals_kept: int | None = None
    difficulty: float | None = None
    pid: int | None = None
    error: str | None = None
    reward_trend: list[float] = []
    """The mean reward over equal stretches of the run's history."""
    card: Gpu | None = None


class CopyReport(Value):
    name: str
    peer_id: str
    state: str
    gpu: str | None
    ports: list[int]
    kept_in: Path
    kept: list[str]
    """The files that are on this machine."""
    starts: int | None = None
    progress: int | None = None
    numbers: dict[str, float] = {}
    last_end: str | None = None
    pid: int | None = None
    error: str | None = None


class HostReport(Value):
    name: str
    provider: str
    state: str
    rental_id: str | None
    usd_per_hour: float
    problem: str | None
    gpus: list[Gpu]
    nodes: list[NodeReport]
    workloads: list[CopyReport] = []


class Summary(Value):
    name: str
    state: str
    hosts: int
    nodes: int
    usd_per_hour: float
    usd_spent: float


class Happening(Value):
    at: float
    text: str


class FleetReport(Value):
    name: str
    state: str
    usd_per_hour: float
    usd_spent: float
    ends_at: float | None
    metrics_url: str | None
    watcher_pid: int | None
    sharing: Sharing
    warnings: list[str]
    incidents: list[Happening]
    hosts: list[HostReport]
