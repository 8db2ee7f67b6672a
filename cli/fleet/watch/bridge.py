"""Joins the swarm across hosts that cannot reach each other. It only pipes bytes: nodes encrypt end to end.

Each host gets a loopback port for each hub. A connection to it comes back over that host's link, and goes out over
the hub's.
"""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Sequence

from fleet.errors import HostError, Unreachable
from fleet.hosts.link import Link, Pipe, splice
from fleet.model import Node, Observation
from fleet.ops.machine import Machine
from fleet.plan.swarm import Listener, hubs, roles, whom_to_call
from fleet_node.contract import files
from fleet_node.contract.spec import Members

log = logging.getLogger(__name__)


class Bridge:
    def __init__(self) -> None:
        self._members = Members()
        self._hubs: list[Listener] = []
        self._links: dict[str, Link] = {}
        self._listeners: dict[str, list[Listener]] = {}

    def keep_current(self, placed: Sequence[Node]) -> None:
        """Once for all hosts, so that the cost of a poll does not grow with the fleet."""
        self._members = Members(peer_ids=frozenset(node.peer_id for node in placed if node.run), roles=roles(placed))
        self._hubs = hubs(self._everyone())

    @contextlib.contextmanager
    def joined(self, machine: Machine) -> Iterator[Callable[[Observation], None]]:
        """Yields what to call with each observation of the machine."""
        name = machine.host.name
        self._links[name] = machine.link
        try:
            yield functools.partial(self._introduce, machine, {}, {})
        finally:
            self._listeners.pop(name, None)
            del self._links[name]

    def _introduce(
        self, machine: Machine, forwards: dict[str, int | None], told: dict[str, Members], seen: Observation
    ) -> None:
        host, nodes = machine.host.name, [node for node in machine.nodes() if node.run]
        alive = [(node, status) for node in nodes if (status := seen.of(node)) and seen.health(node) != "down"]
        self._listeners[host] = [
            Listener(n.peer_id, host, s.swarm_port, machine.link.forwards_ports) for n, s in alive if s.swarm_port
        ]
        for node, _ in alive:
            routes = {}
            for peer in whom_to_call(node.peer_id, self._hubs, self._listeners[host]):
                if peer.host != host and peer.peer_id not in forwards:
                    forwards[peer.peer_id] = self._open_forward(machine, peer.peer_id)
                if port := peer.port if peer.host == host else forwards[peer.peer_id]:
                    routes[peer.peer_id] = port
            members, folder = self._members.but(routes=routes), machine.folder(node)
            if told.get(folder) != members:
                try:
                    machine.link.write(f"{folder}/{files.MEMBERS}", members.model_dump_json().encode())
                    told[folder] = members
                except Unreachable:
                    raise
                except HostError as error:  # the node has just left, or the disk is full
                    log.warning("%s: cannot tell %s of its peers: %s", host, node.name, error)

    def _everyone(self) -> list[Listener]:
        return [listener for listeners in list(self._listeners.values()) for listener in listeners]

    def _open_forward(self, machine: Machine, peer_id: str) -> int | None:
        try:
            return machine.link.listen(functools.partial(self._carry, peer_id))
        except HostError as error:
            log.warning("%s cannot call the swarm: %s", machine.host.name, error)
            return None

    def _carry(self, peer_id: str, caller: Pipe) -> None:
        with contextlib.closing(caller), contextlib.suppress(HostError, KeyError):
            peer = {listener.peer_id: listener for listener in self._everyone()}[peer_id]
            splice(caller, self._links[peer.host].dial(peer.port))
