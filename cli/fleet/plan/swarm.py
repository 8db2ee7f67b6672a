"""Who calls whom. Every node passes on what it holds, so a few connections join them all."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fleet.model import Host, Node
from fleet_node.contract.catalogue import entry_of
from fleet_node.contract.spec import Role

NODES_A_ROLE = 4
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
    counts = {host.name: sum(bool(node.run) for node in placed.get(host.name, ())) for host in hosts}
    apart = {host.name for host in hosts if host.rental and host.rental.offer.login == "gateway"}
    bridged = sum(count for name, count in counts.items() if name not in apart)
    return {name: max(0, (count if name in apart else bridged) - 1) for name, count in counts.items()}


def hubs(listeners: Iterable[Listener]) -> list[Listener]:
    """Each on a host of its own."""
    first_on_host: dict[str, Listener] = {}
    for listener in sorted((one for one in listeners if one.can_be_bridged), key=lambda one: one.peer_id):
        first_on_host.setdefault(listener.host, listener)
    return list(first_on_host.values())[:HUBS]


def whom_to_call(peer_id: str, hubs: Sequence[Listener], on_its_host: Sequence[Listener]) -> list[Listener]:
    """The hubs, and two nodes of the same host, which need no bridge."""
    return [one for one in dict.fromkeys([*hubs, *sorted(on_its_host)[:SIBLINGS]]) if one.peer_id != peer_id]


def roles(placed: Iterable[Node]) -> dict[str, Role]:
    """The largest cards take a task's roles, each role one node in four. At least one node only solves."""
    able = [(n.placement.slot, n.name, n.peer_id, n.run.task) for n in placed if n.placement and n.run]
    able.sort(key=lambda one: (-(one[0].memory_mib // 1024) * one[0].on_gpu, one[1]))
    wanted, each = entry_of(able[0][3]).roles if able else (), max(1, len(able) // NODES_A_ROLE)
    dealt = [role for role in wanted for _ in range(each)][: len(able) - 1]
    return {peer_id: role for (_, _, peer_id, _), role in zip(able, dealt, strict=False)}
