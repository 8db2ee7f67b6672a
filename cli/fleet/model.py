"""The frozen values that the controller's parts hand each other. Those down to `Observation` are also stored."""

from pathlib import Path
from typing import Literal

from fleet.market import Rental
from fleet.settings import Address, Settings
from fleet_node.contract.footprint import Shape
from fleet_node.contract.program import CopySpec
from fleet_node.contract.spec import NodeSpec, Run, Weights
from fleet_node.contract.status import Health, NodeStatus
from fleet_node.contract.value import Value

RuntimeName = Literal["process", "docker"]


class Base(Value):
    """A base model that is known to be available."""

    weights: Weights
    shape: Shape


class Bundle(Value):
    """A workload's description and files, as they were at `up`."""

    digest: str
    setup: str


class Tries(Value):
    """What a back-off counts."""

    count: int = 0
    at: float = 0.0


class Vacancy(Value):
    """Cards of rentals that trained and were lost, until others have come up."""

    gpus: int
    heard_at: float
    """When the last of those rentals last answered."""
    tries: Tries = Tries()


class Fleet(Value):
    """The fleet that is wanted."""

    name: str
    id: str
    settings: Settings = Settings()
    base: Base | None = None
    """What `--model` resolved to."""
    task: str | None = None
    """What `--task` resolved to, with the digest of its problems."""
    bundle: Bundle | None = None
    active: bool = False
    started_at: float = 0.0
    renting_since: float = 0.0
    """The default time limit counts from here."""
    first_steps: dict[str, int] = {}
    """Where each run stood when the fleet came up, by its id."""
    rented_gpus: int = 0
    confirmed_usd_per_hour: float = 0.0
    """The most that the rentals may cost together, with replacements."""
    public_key: str = ""
    """The user's SSH key, for providers that take one with an order."""
    replacements_left: int = 0
    gpus_to_replace: int = 0
    """What the next converge rents, once: for rentals that are confirmed gone."""
    vacancy: Vacancy | None = None
    lost_at: tuple[float, ...] = ()
    """When trained rentals were lost, within a day."""
    renting_halted: str | None = None
    """Why nothing more is rented until the next `up`."""
    notices: tuple[str, ...] = ()
    """What fleet has done or found by itself since the last `up`, and the user should know."""
    provider_problems: dict[str, str] = {}
    settled: str = ""
    """A digest of what the last `up` brought about in full."""


class Share(Value):
    """The part of an owned host that the fleet uses."""

    cards: tuple[str, ...] = ()
    cpu_nodes: int = 0


class Host(Value):
    name: str
    provider: str
    address: Address | None = None
    door: Address | None = None
    """Where other hosts may reach its swarm port."""
    ssh_key: Path | None = None
    rental: Rental | None = None
    share: Share | None = None
    """None on a rental, whose every card is used."""
    agreed_changes: tuple[str, ...] = ()
    """The changes to an owned host's system that the plan listed. No others are made."""
    state: Literal["pending", "ready", "failed"] = "pending"
    has_trained: bool = False
    problem: str | None = None
    leaving: bool = False
    save_until: float | None = None
    """While it is leaving: when to stop trying to save its checkpoints. None is never."""
    to_be_replaced: bool = False
    """It failed its acceptance."""
    restarts: tuple[str, ...] = ()
    """While it is pending: the nodes to stop and start again, whatever they are doing."""
    repairs: Tries = Tries()

    @property
    def has_door(self) -> bool:
        """Or will have, once it has booted."""
        return bool(self.door or (self.rental and self.rental.offer.has_door))

    @property
    def gpus(self) -> int:
        return self.rental.offer.gpus if self.rental else len(self.share.cards if self.share else ())


class Card(Value):
    uuid: str
    index: int
    model: str
    total_mib: int | None
    free_mib: int | None
    capability: float | None
    mig: bool = False


class Slot(Value):
    """Room for one node. A card's `free_mib` here is what it had before any of this fleet's nodes ran on it."""

    card: Card | None
    on_gpu: bool
    memory_mib: int
    cpu_has_bf16: bool = False

    @property
    def gpu_model(self) -> str | None:
        return self.card.model if self.on_gpu and self.card else None


class RunRecord(Value):
    run: Run
    shape: Shape
    four_bit: bool
    retired: bool = False
    """`--fresh` has set it aside. Its checkpoints stay."""


class Placement(Value):
    host: str
    slot: Slot
    spec: NodeSpec | CopySpec
    runtime: RuntimeName
    software: str
    """A digest of the code and packages, so that an upgrade restarts the node."""
    tokens_before: int = 0
    """How many the run had sampled when it was placed."""


class Node(Value):
    """An identity, with every run it has had. It stays placed until it is seen stopped or its rental is gone."""

    name: str
    peer_id: str
    generation: int = 0
    runs: tuple[RunRecord, ...] = ()
    placement: Placement | None = None
    is_workloads: bool = False
    """It last ran the workload, whose kept files go with it."""

    @property
    def run(self) -> Run | None:
        """What it is training now."""
        return self.placement.spec.run if self.placement and isinstance(self.placement.spec, NodeSpec) else None

    @property
    def copy_spec(self) -> CopySpec | None:
        """How it is running the workload now."""
        return self.placement.spec if self.placement and isinstance(self.placement.spec, CopySpec) else None

    @property
    def placement_name(self) -> str:
        return f"{self.name}.{self.generation}"


class Observation(Value):
    name: str
    """The host's."""
    at: float
    host_clock: float | None = None
    nodes: dict[str, NodeStatus] = {}
    error: str | None = None
    last_heard_at: float | None = None
    """With an error: when the host last answered."""

    @property
    def heard_at(self) -> float | None:
        return self.last_heard_at if self.error else self.at or None

    def of(self, node: Node) -> NodeStatus | None:
        status = self.nodes.get(node.name)
        return status if status and status.generation == node.generation else None

    def health(self, node: Node) -> Health | None:
        status = self.of(node)
        return status.health(self.host_clock) if status and self.host_clock else None

    def state(self, host: Host, node: Node) -> str:
        if self.host_clock is None:
            return "unknown"
        return self.health(node) or ("starting" if host.state == "pending" else "down")


class Facts(Value):
    """What the probe found on a host."""

    root: str
    system: str
    uid: int
    gid: int
    can_be_root: bool
    has_apt: bool
    has_python: bool
    in_container: bool
    docker: Literal["missing", "stopped", "denied", "rootless", "direct", "sudo"]
    containers: int
    has_toolkit: bool
    lacks_landlock: bool = False
    cores: int
    cpu_has_bf16: bool
    ram_mib: int
    disk_free_mib: int
    driver_major: int | None
    cards: tuple[Card, ...]
    gpu_error: str | None
    packages: frozenset[str] = frozenset()
    present: frozenset[str]
    """Paths, of those that fleet puts on a host, that are there and whole."""


class Software(Value):
    """What a host's nodes need, or its workload."""

    runtime: RuntimeName
    build: str
    extra_locks: tuple[str, ...] = ()
    on_gpu: bool = False
    image: str | None = None
    base_image: str
    apt: tuple[str, ...] = ()
