"""What the watcher measures and remembers. All of it is stored, and bounded."""

from dataclasses import dataclass

from fleet_node.contract.value import Value


class Gpu(Value):
    """What a card does not report is None."""

    uuid: str
    index: int
    model: str
    use_ratio: float | None = None
    used_mib: float | None = None
    total_mib: float | None = None
    celsius: float | None = None
    watts: float | None = None


class Vitals(Value):
    name: str
    """The host's."""
    at: float
    gpus: tuple[Gpu, ...] = ()
    gpu_error: str | None = None
    disk_free_mib: int | None = None
    disk_mib: int | None = None
    ram_free_mib: int | None = None
    ram_mib: int | None = None
    load_ratio: float | None = None


class Checkup(Value):
    """What only `doctor` asks of a host."""

    apt_is_locked: bool = False
    docker_free_mib: int | None = None
    blind_containers: tuple[str, ...] = ()
    """The folders of nodes whose running containers no longer see their card."""


@dataclass(frozen=True, slots=True)
class Point:
    """No Value, which takes several times the memory: a watcher holds 256 of these for each run."""

    step: int
    reward: float | None
    accuracy: float | None


class Curve(Value):
    """How a run has learned."""

    name: str
    """The run's id."""
    host: str
    gpu: str | None
    points: tuple[Point, ...]
    joules: float | None = None
    """What its share of the card drew while the watcher looked."""


class Pushed(Value):
    """What a repository on the Hub was last sent."""

    name: str
    adapter_sha256: str
    gguf_sha256: str | None = None
    """Of the adapter that they were made from."""
    gguf_step: int | None = None
    quants: tuple[str, ...] = ()


class Incident(Value):
    """Something that befell the fleet, or that fleet did by itself and why."""

    name: str
    at: float
    text: str
    is_told: bool = False
