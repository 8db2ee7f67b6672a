"""From the names on a command line to hosts and nodes."""

from collections.abc import Sequence

from fleet.errors import BadInput, unknown
from fleet.model import Host, Node
from fleet.ops.identities import find_node
from fleet.store.fleets import Store


def hosts(store: Store, names: Sequence[str], by_node: bool = False) -> list[Host]:
    """Without names, all. With `by_node`, a node's name stands for its host."""
    store.fleet()
    known = {host.name: host for host in store.hosts.all()}
    of_nodes = {node.name: known[host] for host, on in store.placed_nodes().items() for node in on} if by_node else {}
    named = of_nodes | known
    for name in names:
        if name not in named:
            raise BadInput(f"{name!r} is not a host of this fleet; {unknown(name, named) if named else 'it is down'}")
    return list({named[name].name: named[name] for name in names or known}.values())


def one_host(store: Store, name: str | None) -> Host:
    """A fleet's only host needs no name."""
    found = hosts(store, [name] if name else [], by_node=True)
    if len(found) != 1:
        names = ", ".join(host.name for host in found)
        raise BadInput(f"name a host or a node: fleet {store.name} has {names or 'none'}")
    return found[0]


def nodes(store: Store, names: Sequence[str]) -> list[Node]:
    """Each name is a node's or a host's. Without any: the nodes that are placed, or else all."""
    store.fleet()
    if not names:
        return [node for node in store.nodes.all() if node.placement] or store.nodes.all()
    return [node for name in names for node in store.nodes_on(name) or [find_node(store, name)]]
