"""How often checkpoints are copied home, within the bandwidth that they may take."""

from collections.abc import Iterable
from dataclasses import dataclass

from fleet.model import Node

ADAPTER_SECONDS = 300.0
OPTIMISER_SECONDS = 3600.0
ADAPTER_BYTES_A_PARAMETER = 4
OPTIMISER_BYTES_A_PARAMETER = 8
_OPTIMISERS_SHARE = 0.25


@dataclass(frozen=True)
class Intervals:
    adapter: float
    optimiser: float

    def bytes_per_hour(self, parameters: int) -> float:
        a_second = ADAPTER_BYTES_A_PARAMETER / self.adapter + OPTIMISER_BYTES_A_PARAMETER / self.optimiser
        return parameters * a_second * 3600


USUAL = Intervals(ADAPTER_SECONDS, OPTIMISER_SECONDS)


def lora_parameters(node: Node) -> int:
    run = node.run
    assert run
    return next(record.shape for record in node.runs if record.run.id == run.id).lora_parameters(run.lora)


def intervals(placed: Iterable[Node], mib_a_second: int) -> Intervals:
    parameters, cap = sum(map(lora_parameters, placed)), mib_a_second * 2**20
    optimiser_bytes = parameters * OPTIMISER_BYTES_A_PARAMETER
    optimiser = max(OPTIMISER_SECONDS, optimiser_bytes / (cap * _OPTIMISERS_SHARE))
    left = cap - optimiser_bytes / optimiser
    return Intervals(max(ADAPTER_SECONDS, parameters * ADAPTER_BYTES_A_PARAMETER / left), optimiser)
