"""The fleet's one Prometheus endpoint, on loopback. A host that does not answer has no node series."""

import contextlib
import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fleet.ops.status import FRESH_SECONDS, node_state
from fleet.store.fleets import Store
from fleet_node.contract.metrics import Labelled, NodeCollector

PORTS = (*range(9470, 9490), 0)


class FleetCollector(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        store, now = self._store, time.time()
        up = GaugeMetricFamily("fleet_host_up", "Whether the host answered its last poll.", labels=["fleet", "host"])
        state = GaugeMetricFamily(
            "fleet_node_state", "1 for the node's state.", labels=["fleet", "host", "node", "state"]
        )
        nodes: list[Labelled] = []
        for host in store.hosts.all():
            seen = store.seen_on(host.name)
            answers = not seen.error and now - seen.at < FRESH_SECONDS
            up.add_metric([store.name, host.name], answers)
            for node in store.nodes_on(host.name) if answers else []:
                state.add_metric([store.name, host.name, node.name, node_state(host, node, seen)], 1)
                if (status := seen.of(node)) and seen.health(node) != "down":
                    nodes.append(({"fleet": store.name, "host": host.name, "node": node.name}, status))
        yield from (up, state, *NodeCollector(lambda: nodes).collect())
        for name, meaning, value in (
            ("fleet_price_dollars_per_hour", "What the rentals cost now.", store.usd_per_hour()),
            ("fleet_spent_dollars", "What the rentals have cost since the fleet came up.", store.usd_spent(now)),
        ):
            gauge = GaugeMetricFamily(name, meaning, labels=["fleet"])
            gauge.add_metric([store.name], value)
            yield gauge


def serve(store: Store) -> int:
    registry = CollectorRegistry()
    registry.register(FleetCollector(store))
    for port in PORTS:
        with contextlib.suppress(OSError):
            return start_http_server(port, "127.0.0.1", registry)[0].server_port
    raise OSError("no loopback port is free")
