"""Node statuses as Prometheus metrics. A node publishes its own; the watcher serves the whole fleet's."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from fleet_node.contract.status import NodeStatus

Labelled = tuple[Mapping[str, str], NodeStatus]

SERIES: list[tuple[str, str, Callable[[NodeStatus], float | None]]] = [
    ("steps_total", "Iterations of sample, score, update.", lambda s: s.progress.step),
    ("updates_total", "Iterations that changed the weights.", lambda s: s.progress.updates),
    ("tokens_total", "Completion tokens sampled for training.", lambda s: s.progress.tokens),
    ("groups_adopted_total", "Groups from peers that were trained on.", lambda s: s.progress.groups_adopted),
    ("reward", "Mean reward of the node's own rollouts in the last iteration.", lambda s: s.progress.reward),
    ("accuracy_ratio", "Latest held-out accuracy.", lambda s: s.progress.accuracy),
    ("loss", "GRPO loss of the last update.", lambda s: s.progress.loss),
    ("peers", "Members heard from lately.", lambda s: s.peers),
    ("resident_memory_bytes", "Resident memory of the node's process.", lambda s: s.resident_bytes),
    ("gpu_peak_memory_bytes", "Most GPU memory that the node has reserved.", lambda s: s.gpu_peak_bytes),
    ("last_step_timestamp_seconds", "When the last iteration ended, by the host's clock.", lambda s: s.last_step_at),
]


class NodeCollector(Collector):
    def __init__(self, nodes: Callable[[], Iterable[Labelled]]) -> None:
        self._nodes = nodes

    def collect(self) -> Iterator[Metric]:
        nodes = list(self._nodes())
        for suffix, meaning, read in SERIES:
            name = f"fleet_node_{suffix}"
            metric = Metric(name.removesuffix("_total"), meaning, "counter" if name.endswith("_total") else "gauge")
            for labels, status in nodes:
                if (value := read(status)) is not None:
                    metric.add_sample(name, dict(labels), value)
            yield metric
        refused = Metric("fleet_node_groups_refused", "Groups from peers that were not trained on.", "counter")
        for labels, status in nodes:
            for reason, count in status.groups_refused.items():
                refused.add_sample(f"{refused.name}_total", {**labels, "reason": reason}, count)
        yield refused
