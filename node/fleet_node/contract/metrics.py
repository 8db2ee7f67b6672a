"""Node statuses as Prometheus metrics. A node publishes its own; the watcher serves the whole fleet's."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import get_args

from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from fleet_node.contract.status import NodeStatus, Refusal

Labelled = tuple[Mapping[str, str], NodeStatus]

SERIES: list[tuple[str, str, Callable[[NodeStatus], float | None]]] = [
    ("steps_total", "Iterations of sample, score, update.", lambda s: s.progress.step),
    ("updates_total", "Iterations that changed the weights.", lambda s: s.progress.updates),
    ("tokens_total", "Completion tokens sampled for training.", lambda s: s.progress.tokens),
    ("groups_adopted_total", "Groups from peers that were trained on.", lambda s: s.progress.groups_adopted),
    ("reward", "Mean reward of the node's own rollouts in the last iteration.", lambda s: s.progress.reward),
    ("accuracy_ratio", "Latest held-out accuracy.", lambda s: s.progress.accuracy),
    ("loss", "GRPO loss of the last update.", lambda s: s.progress.loss),
    ("proposals_total", "Problems that it has written as a proposer.", lambda s: s.progress.proposals),
    ("proposals_kept_total", "Those of them that passed the checks.", lambda s: s.progress.proposals_kept),
    ("difficulty", "What it asks of its proposals, from 1 to 5.", lambda s: s.progress.difficulty),
    ("peers", "Members heard from lately.", lambda s: s.peers),
    ("resident_memory_bytes", "Resident memory of the node's process.", lambda s: s.resident_bytes),
    ("gpu_peak_memory_bytes", "Most GPU memory that the node has reserved.", lambda s: s.gpu_peak_bytes),
    ("step_duration_seconds", "How long the last iteration took.", lambda s: s.step_seconds),
    ("start_timestamp_seconds", "When the node's process started, by the host's clock.", lambda s: s.started_at),
    ("last_step_timestamp_seconds", "When the last iteration ended, by the host's clock.", lambda s: s.last_step_at),
]


def family(name: str, meaning: str) -> Metric:
    return Metric(name.removesuffix("_total"), meaning, "counter" if name.endswith("_total") else "gauge")


class NodeCollector(Collector):
    def __init__(self, nodes: Callable[[], Iterable[Labelled]]) -> None:
        self._nodes = nodes

    def collect(self) -> Iterator[Metric]:
        everyone = list(self._nodes())
        nodes = [(labels, status) for labels, status in everyone if not status.program]
        for suffix, meaning, read in SERIES:
            metric = family(name := f"fleet_node_{suffix}", meaning)
            for labels, status in everyone if suffix == "start_timestamp_seconds" else nodes:
                if (value := read(status)) is not None:
                    metric.add_sample(name, dict(labels), value)
            yield metric
        refused = family("fleet_node_groups_refused_total", "Groups from peers that were not trained on.")
        for labels, status in nodes:
            for reason in get_args(Refusal):  # a counter that first appears at 1 shows no rate
                count = status.groups_refused.get(reason, 0)
                refused.add_sample(f"{refused.name}_total", {**labels, "reason": reason}, count)
        yield refused
        yield from _of_programs(everyone)


def _of_programs(copies: Iterable[Labelled]) -> Iterator[Metric]:
    starts = family("fleet_workload_starts_total", "How often the program has been started on this host.")
    advances = family("fleet_workload_progress_total", "How often its log has shown progress.")
    numbers = family("fleet_workload_number", "The last value of a number that is read from its log.")
    for labels, status in copies:
        if status.program:
            starts.add_sample(f"{starts.name}_total", dict(labels), status.starts)
            advances.add_sample(f"{advances.name}_total", dict(labels), status.program.advances)
            for name, value in status.program.numbers.items():
                numbers.add_sample(numbers.name, {**labels, "name": name}, value)
    yield from (starts, advances, numbers)
