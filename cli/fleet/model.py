"""The frozen values that the controller's parts hand each other. Those down to `Observation` are also stored."""

from pathlib import Path
from typing import Literal

from fleet.settings import Address, Settings
from fleet_node.contract.footprint import Shape
from fleet_node.contract.spec import NodeSpec, Run, Weights
from fleet_node.contract.status import Health, NodeStatus
from fleet_node.contract.value import Value

RuntimeName = Literal["process", "docker"]


class Base(Value):
    """A base model that is known to be available."""

    weights: Weights
    shape: Shape


class Fleet(Value):
    """The fleet that is wanted."""

    name: str
    id: str
    settings: Settings = Settings()
    base: Base | None = None
    """What `--model` resolved to."""
    active: bool = False
    started_at: float = 0.0
    rented_gpus: int = 0
    confirmed_usd_per_hour: float = 0.0
    notices: tuple[str, ...] = ()
    """What fleet has done or found by itself since the last `up`, and the user should know."""
    provider_problem: str | None = None


class Offer(Value):
    provider: str
    id: str
    gpu_model: str
    gpus: int
    vram_mib: int
    cuda_major: int
    ram_mib: int
    free_disk_gb: int
    machine_usd_per_hour: float
    disk_usd_per_gb_hour: float
    min_minutes: int = 0
    disk_gb: int = 0
    """How much disk fleet would rent with it."""

    @property
    def usd_per_hour(self) -> float:
        return round(self.machine_usd_per_hour + self.disk_gb * self.disk_usd_per_gb_hour, 6)


class Rental(Value):
    """It is stored before the provider is called, and has no `id` until the provider has given one."""

    intent: str
    offer: Offer
    account: str
    """A digest of the API key that rented it. Under another key, its absence proves nothing."""
    created_at: float
    id: str | None = None
    acknowledged: bool = False
    """The provider has listed it or accepted its release, so from now on its absence means that it is gone."""
    progress: str = ""
    charged_usd: float | None = None
    charged_at: float | None = None
    ended_at: float | None = None

    def usd_spent(self, now: float) -> float:
        """The provider's last figure, carried forward at the offer's price."""
        hours = max(0.0, (self.ended_at or now) - (self.charged_at or self.created_at)) / 3600
        spent = (self.charged_usd or 0.0) + hours * self.offer.usd_per_hour
        return max(spent, self.offer.min_minutes / 60 * self.offer.usd_per_hour)


class Share(Value):
    """The part of an owned host that the fleet uses."""

    cards: tuple[str, ...] = ()
    cpu_nodes: int = 0


class Host(Value):
    name: str
    provider: str
    address: Address | None = None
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


class RunRecord(Value):
    run: Run
    shape: Shape
    four_bit: bool
    retired: bool = False
    """`--fresh` has set it aside. Its checkpoints stay."""


class Placement(Value):
    host: str
    slot: Slot
    spec: NodeSpec
    runtime: RuntimeName
    software: str
    """A digest of the code and packages, so that an upgrade restarts the node."""


class Node(Value):
    """An identity, with every run it has had. It stays placed until it is seen stopped or its rental is gone."""

    name: str
    peer_id: str
    generation: int = 0
    runs: tuple[RunRecord, ...] = ()
    placement: Placement | None = None


class Observation(Value):
    name: str
    """The host's."""
    at: float
    host_clock: float | None = None
    nodes: dict[str, NodeStatus] = {}
    error: str | None = None

    def of(self, node: Node) -> NodeStatus | None:
        status = self.nodes.get(node.name)
        return status if status and status.generation == node.generation else None

    def health(self, node: Node) -> Health | None:
        status = self.of(node)
        return status.health(self.host_clock) if status and self.host_clock else None


class Listing(Value):
    """A rental as its provider shows it."""

    id: str
    offer_id: str | None
    fleet_id: str | None
    intent: str | None
    address: Address | None
    progress: str
    charged_usd: float | None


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
    cores: int
    cpu_has_bf16: bool
    ram_mib: int
    disk_free_mib: int
    driver_major: int | None
    cards: tuple[Card, ...]
    gpu_error: str | None
    present: frozenset[str]
    """Paths, of those that fleet puts on a host, that are there and whole."""


class Software(Value):
    """What a host's nodes need."""

    runtime: RuntimeName
    build: str
    extra_locks: tuple[str, ...]
    on_gpu: bool
    image: str | None
    base_image: str
