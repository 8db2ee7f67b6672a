"""The fleet's one Prometheus endpoint, on loopback. A host that does not answer has no series but `fleet_host_up`."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from fleet.ops.survey import FRESH_SECONDS, Surveyed, survey
from fleet.outside import printable
from fleet.plan import money
from fleet.readings import Vitals
from fleet.store.fleets import Store
from fleet_node.contract.catalogue import title_of
from fleet_node.contract.metrics import Labelled, NodeCollector, family

PORTS = (*range(9470, 9490), 0)
_MEANINGS = {
    "node_state": "1 for the node's state.",
    "node_info": "What the node trains, and on which card.",
    "node_possible_peers": "Other nodes that it could hear.",
    "node_saved_step": "The step of its newest checkpoint on this machine.",
    "gpu_info": "The card's model.",
    "gpu_probe_success": "Whether nvidia-smi answered for every card.",
    "gpu_utilization_ratio": "Share of the time in which the card ran a kernel.",
    "gpu_memory_used_bytes": "Memory in use on the card.",
    "gpu_memory_total_bytes": "The card's memory.",
    "gpu_temperature_celsius": "The card's temperature.",
    "gpu_power_watts": "What the card draws.",
    "host_up": "Whether the host answered its last poll.",
    "host_load_ratio": "The last minute's load, for each core.",
    "host_memory_available_bytes": "RAM that can still be had.",
    "host_memory_total_bytes": "The host's RAM.",
    "host_disk_free_bytes": "Room on the disk that holds fleet's folder.",
    "host_disk_size_bytes": "The size of that disk.",
    "host_price_dollars_per_hour": "What the host costs now.",
    "price_dollars_per_hour": "What the rentals cost now.",
    "spent_dollars": "What the rentals have cost since the fleet came up.",
    "budget_dollars": "The fleet's budget.",
    "end_timestamp_seconds": "When the time limit ends the fleet.",
    "provider_up": "Whether the marketplace answered when it was last asked.",
    "watcher_start_timestamp_seconds": "When the watcher started.",
    "watcher_last_tick_timestamp_seconds": "When the watcher last checked the limits.",
    "watcher_errors_total": "Duties of the watcher that failed unexpectedly.",
    "watcher_incidents_total": "Incidents that the watcher has logged.",
}
Sample = tuple[str, dict[str, str], float | None]


@dataclass
class Health:
    """The watcher's own."""

    started_at: float = field(default_factory=time.time)
    ticked_at: float | None = None
    errors: int = 0
    incidents: int = 0


def _bytes(mib: float | None) -> float | None:
    return None if mib is None else mib * 2**20


class FleetCollector(Collector):
    def __init__(self, store: Store, health: Health) -> None:
        self._store, self._health = store, health

    def collect(self) -> Iterator[Metric]:
        now, fleet = time.time(), {"fleet": self._store.name}
        samples, statuses = list(self._of_fleet(now)), list[Labelled]()
        for one in survey(self._store):
            host, answers = {"host": one.host.name}, not one.seen.error and now - one.seen.at < FRESH_SECONDS
            if one.nodes or one.host.state != "pending":  # one that is still being rented is not lost
                samples.append(("host_up", host, answers))
            if answers:
                samples += [(name, host | labels, value) for name, labels, value in self._of_host(one)]
                alive = [(node, one.seen.of(node)) for node in one.nodes if one.seen.health(node) != "down"]
                statuses += [(fleet | host | {"node": node.name}, status) for node, status in alive if status]
        families = {name: family(f"fleet_{name}", meaning) for name, meaning in _MEANINGS.items()}
        for name, labels, value in samples:
            if value is not None:
                families[name].add_sample(f"fleet_{name}", fleet | labels, float(value))
        yield from (*families.values(), *NodeCollector(lambda: statuses).collect())

    def _of_fleet(self, now: float) -> Iterator[Sample]:
        store, fleet, health = self._store, self._store.fleet(), self._health
        yield "price_dollars_per_hour", {}, store.usd_per_hour()
        yield "spent_dollars", {}, store.usd_spent(now)
        yield "budget_dollars", {}, fleet.settings.budget
        yield "end_timestamp_seconds", {}, money.deadline(fleet, store.is_renting())
        for name in sorted({rental.offer.provider for rental in store.rentals()}):
            yield "provider_up", {"provider": name}, name not in fleet.provider_problems
        yield "watcher_start_timestamp_seconds", {}, health.started_at
        yield "watcher_last_tick_timestamp_seconds", {}, health.ticked_at
        yield "watcher_errors_total", {}, health.errors
        yield "watcher_incidents_total", {}, health.incidents

    def _of_host(self, one: Surveyed) -> Iterator[Sample]:
        host = one.host
        yield "host_price_dollars_per_hour", {"provider": host.provider}, host.rental.usd_per_hour if host.rental else 0
        for node in one.nodes:
            assert node.placement
            name, run, card = {"node": node.name}, node.run, node.placement.slot.card
            about = (
                {"model": run.weights.name, "task": title_of(run.task)} if run else {"model": "", "task": "workload"}
            )
            yield "node_info", name | about | {"gpu": str(card.index) if card else ""}, 1
            yield "node_state", name | {"state": one.seen.state(host, node)}, 1
            if run:
                yield "node_possible_peers", name, one.possible_peers
                yield "node_saved_step", name, self._store.saved_step(run.id)
        if one.vitals:
            yield from _of_vitals(one.vitals)


def _of_vitals(vitals: Vitals) -> Iterator[Sample]:
    yield "host_load_ratio", {}, vitals.load_ratio
    yield "host_memory_available_bytes", {}, _bytes(vitals.ram_free_mib)
    yield "host_memory_total_bytes", {}, _bytes(vitals.ram_mib)
    yield "host_disk_free_bytes", {}, _bytes(vitals.disk_free_mib)
    yield "host_disk_size_bytes", {}, _bytes(vitals.disk_mib)
    if vitals.gpus or vitals.gpu_error:
        yield "gpu_probe_success", {}, not vitals.gpu_error
    for gpu in {gpu.index: gpu for gpu in vitals.gpus}.values():  # a host must not spoil the scrape with duplicates
        card = {"gpu": str(gpu.index)}
        yield "gpu_info", card | {"model": printable(gpu.model), "uuid": gpu.uuid}, 1
        yield "gpu_utilization_ratio", card, gpu.use_ratio
        yield "gpu_memory_used_bytes", card, _bytes(gpu.used_mib)
        yield "gpu_memory_total_bytes", card, _bytes(gpu.total_mib)
        yield "gpu_temperature_celsius", card, gpu.celsius
        yield "gpu_power_watts", card, gpu.watts


def serve(store: Store, health: Health, last_port: int | None = None) -> int:
    """A fleet keeps its port while it can, so that a scrape configuration stays right."""
    registry = CollectorRegistry()
    registry.register(FleetCollector(store, health))
    for port in (*filter(None, [last_port]), *PORTS):
        with contextlib.suppress(OSError):
            return start_http_server(port, "127.0.0.1", registry)[0].server_port
    raise OSError("no loopback port is free")
