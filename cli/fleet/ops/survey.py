"""Everything that the store knows of the hosts now, read once."""

from dataclasses import dataclass

from fleet.model import Host, Node, Observation
from fleet.plan import swarm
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


def survey(store: Store) -> list[Surveyed]:
    hosts, placed = store.hosts.all(), store.placed_nodes()
    peers = swarm.possible_peers(hosts, placed)
    return [
        Surveyed(host, placed.get(host.name, []), seen, store.vitals_of(seen), peers[host.name])
        for host, seen in ((host, store.seen_on(host.name)) for host in hosts)
    ]
