"""What the controller tells a node: what to train, how large a batch, and who its peers are."""

from typing import Literal

from fleet_node.contract.roster import Door, Key, SignedRoster
from fleet_node.contract.value import Port, Positive, Value

Device = Literal["cpu", "cuda"]
Precision = Literal["fp32", "bf16", "fp16"]
Role = Literal["solver", "proposer", "evaluator"]


class Weights(Value):
    """One exact version of a base model."""

    name: str
    """A Hub repository, or a folder on the user's machine."""
    revision: str
    """The Hub's commit, or a digest of the folder."""
    uploaded: bool = False
    """The controller sends the files, because a host could not fetch them without the user's disk or token."""

    @property
    def short_name(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def public_name(self) -> str:
        """A folder's path says too much of the user."""
        return self.short_name if self.name.startswith("/") else self.name


class Lora(Value):
    r: Positive = 16
    lora_alpha: Positive = 32


class Run(Value):
    """What stays fixed from a run's first start."""

    id: str
    task: str
    weights: Weights
    lora: Lora


class Training(Value):
    """Settings that may change between starts, under the names of `trl.GRPOConfig`."""

    learning_rate: float
    temperature: float = 1.0
    max_grad_norm: float = 1.0
    num_generations: Positive = 8
    max_prompt_length: Positive
    max_completion_length: Positive
    eval_steps: Positive


class Size(Value):
    """How a run is fitted to the memory that it has."""

    device: Device
    precision: Precision
    four_bit: bool = False
    groups: Positive
    """Own groups sampled in one iteration. More may be adopted from peers."""
    micro_batch: Positive
    """Rollouts in one backward pass."""

    @property
    def gradient_checkpointing(self) -> bool:
        return self.device == "cuda"

    def smaller(self) -> "Size | None":
        if self.groups == self.micro_batch == 1:
            return None
        return self.but(groups=max(1, self.groups // 2), micro_batch=max(1, self.micro_batch // 2))


class NodeSpec(Value):
    version: Literal[1] = 1
    name: str
    generation: Positive
    run: Run
    training: Training
    size: Size
    vram_mib: Positive | None = None
    """Its share of the card."""
    last_step: Positive | None = None


class Members(Value):
    """The swarm as one node sees it. The watcher rewrites this while the node runs."""

    peer_ids: frozenset[str] = frozenset()
    """Its own fleet's."""
    routes: dict[str, Port] = {}
    """The loopback port that leads to each member that this node always calls."""
    doors: tuple[Door, ...] = ()
    """It calls a few of those that let it in."""
    own_door: Port | None = None
    """The port on which it listens beyond loopback."""
    roster: SignedRoster | None = None
    """Its own fleet's, for other fleets' nodes."""
    founder: Key | None = None
    roles: dict[str, Role] = {}
    """Of those that are more than solvers."""
