"""Who calls whom. Every node passes on what it holds, so a few connections join them all.

A host's nodes form a ring, and so do the hosts, through the watcher's bridge. Nodes also call doors by themselves.
"""

import bisect
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal

from fleet.model import Host, Node
from fleet_node.contract.catalogue import entry_of
from fleet_node.contract.roster import MOST_DOORS, Door
from fleet_node.contract.spec import Role

NODES_A_ROLE = 4
SUCCESSORS = 2
Way = Literal["one-host", "direct", "bridge"]


def successors(name: str, ring: Sequence[str]) -> list[str]:
    """`ring` is sorted. With two, no one loss parts it."""
    start = bisect.bisect_right(ring, name)
    following = [ring[(start + step) % len(ring)] for step in range(min(SUCCESSORS, len(ring)))]
    return [other for other in following if other != name]


def doors(hosts: Iterable[Host], placed: Mapping[str, Sequence[Node]]) -> dict[str, Door]:
    """By host. Each leads to the host's first node."""
    found = (
        (host.name, Door(peer_id=nodes[0].peer_id, address=host.door.host, port=host.door.port))
        for host in hosts
        if host.door and (nodes := [node for node in placed.get(host.name, ()) if node.run])
    )
    return dict(itertools.islice(found, MOST_DOORS))


def way(host_of: Mapping[str, str], entered: Mapping[str, Collection[str]]) -> Way:
    """Direct if the doors that nodes have entered join all the hosts. Both are by peer id."""
    part_of = {host: {host} for host in host_of.values()}
    for peer, others in entered.items():
        for other in others:
            one, two = part_of[host_of[peer]], part_of.setdefault(host := host_of.get(other, ""), {host})
            if one is not two:
                one |= two
                part_of |= dict.fromkeys(two, one)
    if len(part_of) < 2:
        return "one-host"
    return "direct" if len(next(iter(part_of.values()))) == len(part_of) else "bridge"


def roles(placed: Iterable[Node]) -> dict[str, Role]:
    """The largest cards take a task's roles, each role one node in four. At least one node only solves."""
    able = [(n.placement.slot, n.name, n.peer_id, n.run.task) for n in placed if n.placement and n.run]
    able.sort(key=lambda one: (-(one[0].memory_mib // 1024) * one[0].on_gpu, one[1]))
    wanted, each = entry_of(able[0][3]).roles if able else (), max(1, len(able) // NODES_A_ROLE)
    dealt = [role for role in wanted for _ in range(each)][: len(able) - 1]
    return {peer_id: role for (_, _, peer_id, _), role in zip(able, dealt, strict=False)}
