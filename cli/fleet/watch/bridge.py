"""Tells nodes of their peers, and joins hosts that cannot reach each other. It only pipes bytes: nodes encrypt them.

Each host gets a loopback port for each of the next two hosts. A connection to it comes back over that host's link,
and goes out over the other's.
"""

import contextlib
import functools
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from fleet.errors import HostError, Unreachable
from fleet.hosts import relay
from fleet.hosts.link import Link, Pipe
from fleet.model import Host, Node, Observation
from fleet.ops.machine import Machine
from fleet.plan import swarm
from fleet.store.keys import SwarmKeys
from fleet_node.contract import files
from fleet_node.contract.roster import DOOR_PORT, Door, Roster
from fleet_node.contract.signing import public_half, sign
from fleet_node.contract.spec import Members

log = logging.getLogger(__name__)
_LISTENING_SECONDS = 10
_UNTOLD = Members()


@dataclass(frozen=True)
class _Front:
    """The node that calls and is called for its host."""

    peer_id: str
    port: int
    link: Link


@dataclass
class _Span:
    """A port of a host, and the node that it leads to."""

    port: int = 0
    front: _Front | None = None
    pipes: set[Pipe] = field(default_factory=set)

    def lead_to(self, front: _Front | None) -> None:
        if front != self.front:
            self.front = front
            for pipe in list(self.pipes):
                with contextlib.suppress(OSError, EOFError):
                    pipe.shutdown(socket.SHUT_RDWR)

    def carry(self, caller: Pipe) -> None:
        self.pipes.add(caller)
        with contextlib.suppress(HostError, OSError, EOFError), contextlib.closing(caller):
            if front := self.front:
                relay.carry(caller, front.link, front.port)
        self.pipes.discard(caller)


class Bridge:
    def __init__(self) -> None:
        self._members, self._roster = Members(), (Roster(), "")
        self._doors: dict[str, Door] = {}
        self._fronts: dict[str, _Front] = {}
        self._ring: list[str] = []

    def keep_current(self, hosts: Sequence[Host], placed: Mapping[str, Sequence[Node]], keys: SwarmKeys) -> None:
        """Once for all hosts, so that the cost of a poll does not grow with the fleet."""
        nodes = [node for some in placed.values() for node in some if node.run]
        has_company = keys.joined or keys.guests or sum(any(n.run for n in some) for some in placed.values()) > 1
        self._doors, self._ring = swarm.doors(hosts, placed) if has_company else {}, sorted(self._fronts)
        members = self._members.but(peer_ids=frozenset(node.peer_id for node in nodes), roles=swarm.roles(nodes))
        self._members = self._with_roster(members, keys)

    def _with_roster(self, members: Members, keys: SwarmKeys) -> Members:
        if not (secret := keys.joined.secret if keys.joined else keys.secret):
            return members.but(roster=None, founder=None, doors=())
        guests, doors = tuple(keys.guests.values()), () if keys.joined else tuple(self._doors.values())
        roster = Roster(peer_ids=tuple(sorted(members.peer_ids)), guests=guests, doors=doors)
        if members.roster and (roster, secret) == self._roster:
            return members
        self._roster = roster, secret
        signed = sign(roster.but(serial=time.time_ns()), secret)
        if keys.joined:
            return members.but(roster=signed, founder=keys.joined.founder, doors=keys.joined.doors)
        return members.but(roster=signed, founder=public_half(secret), doors=())

    @contextlib.contextmanager
    def joined(self, machine: Machine) -> Iterator[Callable[[Observation], None]]:
        """Yields what to call with each observation of the machine."""
        closed, spans = threading.Event(), [_Span() for _ in range(swarm.SUCCESSORS)]
        try:
            yield functools.partial(self._introduce, machine, spans, closed, {})
        finally:
            closed.set()
            self._fronts.pop(machine.host.name, None)

    def _introduce(
        self, machine: Machine, spans: list[_Span], closed: threading.Event, told: dict[str, Members], seen: Observation
    ) -> None:
        host, since = machine.host.name, (seen.host_clock or 0) - _LISTENING_SECONDS
        alive = [(node, status) for node in machine.nodes() if node.run and (status := seen.of(node))]
        ports = {n.peer_id: status.swarm_port for n, status in alive if status.swarm_port and status.written_at > since}
        if front := next(iter(ports), None):
            self._fronts[host] = _Front(front, ports[front], machine.link)
        else:
            self._fronts.pop(host, None)
        entered = {peer for node, status in alive if node.peer_id in ports for peer in status.doors_entered}
        bridged, own_door = self._bridged(machine, spans, closed, entered), self._doors.get(host)
        doors = (*(door for door in self._doors.values() if door != own_door), *(everyone := self._members).doors)
        for node, _ in alive:
            routes = {peer: ports[peer] for peer in swarm.successors(node.peer_id, sorted(ports))}
            members = everyone.but(routes=routes | (bridged if node.peer_id == front else {}), doors=doors)
            members = members.but(own_door=DOOR_PORT if own_door and own_door.peer_id == node.peer_id else None)
            if told.get(folder := machine.folder(node)) != members:
                try:
                    machine.link.write(f"{folder}/{files.MEMBERS}", members.model_dump_json().encode())
                    told[folder] = members
                except Unreachable:
                    raise
                except HostError as error:  # the node has just left, or the disk is full
                    if told.get(folder) is not _UNTOLD:
                        log.warning("%s: cannot tell %s of its peers: %s", host, node.name, error)
                    told[folder] = _UNTOLD

    def _bridged(
        self, machine: Machine, spans: list[_Span], closed: threading.Event, entered: set[str]
    ) -> dict[str, int]:
        following = map(self._fronts.get, swarm.successors(machine.host.name, self._ring))
        for span in spans:
            front = next(following, None)
            span.lead_to(front if front and front.peer_id not in entered else None)
            try:
                span.port = span.port or (relay.listen(machine.link, span.carry, closed) if span.front else 0)
            except HostError as error:
                log.warning("%s cannot call the swarm: %s", machine.host.name, error)
        return {span.front.peer_id: span.port for span in spans if span.front and span.port}
