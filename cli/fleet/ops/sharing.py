"""How a fleet's groups travel now, and whose its nodes refuse."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from fleet.errors import BadInput
from fleet.ops.survey import Surveyed
from fleet.plan import swarm
from fleet.store import keys
from fleet.store.fleets import Store
from fleet_node.contract.status import Refusal
from fleet_node.contract.value import Value

_JOINING_SECONDS = 120


class Sharing(Value):
    way: swarm.Way | None
    guests: list[str]
    is_guest: bool
    refused: dict[str, dict[Refusal, int]]
    """By a node's name, another fleet's peer id, or `strangers`."""


def sharing(store: Store, hosts: Sequence[Surveyed]) -> tuple[Sharing, list[str]]:
    """With warnings."""
    try:
        held, warnings = keys.load_swarm(store.name), []
    except BadInput as error:
        held, warnings = keys.SwarmKeys(), [str(error)]
    heard = [(one, n, status) for one in hosts for n in one.nodes if n.run and (status := one.seen.of(n))]
    names = {node.peer_id: node.name for one in hosts for node in one.nodes}
    refused: dict[str, Counter[Refusal]] = defaultdict(Counter)
    for peer, counts in (pair for _, _, status in heard for pair in status.refused_from.items()):
        refused[names.get(peer, peer)].update(counts)
    heard = [(one, node, status) for one, node, status in heard if one.seen.health(node) != "down"]
    host_of = {node.peer_id: one.host.name for one, node, _ in heard}
    entered = {
        n.peer_id: [peer for peer in s.doors_entered if peer in host_of or peer not in names] for _, n, s in heard
    }
    is_settled = any(status.written_at - status.started_at > _JOINING_SECONDS for _, _, status in heard)
    if held.joined and is_settled and all(peer in names for peers in entered.values() for peer in peers):
        warnings.append(
            "the inviter's swarm does not answer: its ports are shut or gone, or the invitation is withdrawn"
        )
    way = swarm.way(host_of, entered) if any(status.peers for _, _, status in heard) else None
    totals = {peer: dict(some) for peer, some in refused.items()}
    return Sharing(way=way, guests=list(held.guests), is_guest=bool(held.joined), refused=totals), warnings
