"""Who calls whom. Every node passes on what it holds, so a few connections join them all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fleet.model import Host, Node

HUBS = 2
SIBLINGS = 2


@dataclass(frozen=True, order=True)
class Listener:
    peer_id: str
    host: str
    port: int
    can_be_bridged: bool = True


def possible_peers(hosts: Sequence[Host], placed: Mapping[str, Sequence[Node]]) -> dict[str, int]:
    """By host, how many others each of its nodes could hear. Those behind a gateway hear only each other."""
    counts = {host.name: len(placed.get(host.name, ())) for host in hosts}
    apart = {host.name for host in hosts if host.rental and host.rental.offer.login == "gateway"}
    bridged = sum(count for name, count in counts.items() if name not in apart)
    return {name: max(0, (count if name in apart else bridged) - 1) for name, count in counts.items()}


def whom_to_call(peer_id: str, host: str, listeners: Sequence[Listener]) -> list[Listener]:
    """Two hubs, each on a host of its own, and two nodes of the same host, which need no bridge."""
    first_on_host: dict[str, Listener] = {}
    for listener in sorted(listener for listener in listeners if listener.can_be_bridged):
        first_on_host.setdefault(listener.host, listener)
    hubs = list(first_on_host.values())[:HUBS]
    siblings = [listener for listener in sorted(listeners) if listener.host == host][:SIBLINGS]
    return [listener for listener in dict.fromkeys(hubs + siblings) if listener.peer_id != peer_id]
