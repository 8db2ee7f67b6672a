"""Everything that the store knows of the hosts now, read once."""

from dataclasses import dataclass

from fleet.model import Host, Node, Observation
from fleet.readings import Vitals
from fleet.store.fleets import Store

FRESH_SECONDS = 15.0


@dataclass(frozen=True)
class Surveyed:
    host: Host
    nodes: list[Node]
    seen: Observation
    vitals: Vitals | None
    possible_peers: int


def slowness(hosts: int) -> float:
    """Beyond 64 hosts, each is polled less often and waited for longer, by up to four times."""
    return min(4.0, max(1.0, hosts / 64))


def survey(store: Store) -> list[Surveyed]:
    hosts, placed = store.hosts.all(), store.placed_nodes()
    seen = {host.name: store.seen_on(host.name) for host in hosts}
    heard = [node for name in seen if not seen[name].error for node in placed.get(name, []) if node.run]
    return [
        Surveyed(host, placed.get(name, []), seen[name], store.vitals_of(seen[name]), max(0, len(heard) - 1))
        for name, host in zip(seen, hosts, strict=True)
    ]
