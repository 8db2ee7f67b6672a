"""The groups that a node holds: to pass on to peers, and to train on."""

import threading
import time
from collections import Counter, defaultdict, deque
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fleet_node.contract.catalogue import mark_of
from fleet_node.contract.identity import Identity, is_signed_by, peer_id_of
from fleet_node.contract.roster import Door
from fleet_node.contract.spec import Members, Role
from fleet_node.contract.status import STRANGERS, Refusal
from fleet_node.swarm import messages
from fleet_node.swarm.asking import Asker, Neighbour, remember
from fleet_node.swarm.guard import Guard
from fleet_node.swarm.membership import Membership
from fleet_node.swarm.messages import Envelope, Exchange, Note, SharedGroup

_HELD_GROUPS, _HELD_NOTES = 32, 128
"""Of its own, and as many again of others'."""
_WAITING, _WAITING_AN_AUTHOR = 256, 64
_REMEMBERED = 20_000
_HEARD_WITHIN_SECONDS = 60


class Pool:
    """Safe to use from the training thread and the network's at once."""

    def __init__(self, identity: Identity, task: str, memory: Path | None = None) -> None:
        self.appetite = 0
        """How many groups it wants for its next iteration."""
        self.peer_id = identity.peer_id
        self._identity, self._task = identity, mark_of(task)
        self._lock = threading.RLock()
        self._membership, self._guard, self._asker = Membership(memory), Guard(), Asker()
        self._held: dict[str, tuple[Envelope, bool, bool]] = {}
        """Oldest first, each with whether it is a group and whether it is this node's own."""
        self._inbox: deque[tuple[str, SharedGroup]] = deque(maxlen=_WAITING)
        self._notes: deque[tuple[str, Note]] = deque(maxlen=_WAITING)
        self._seen: dict[str, None] = {}
        self._neighbours: dict[str, Neighbour] = defaultdict(Neighbour)
        self._heard: dict[str, float] = {}

    def tell(self, members: Members) -> None:
        with self._lock:
            self._membership.tell(members)

    @property
    def roles(self) -> dict[str, Role]:
        return self._membership.told.roles

    @property
    def doors(self) -> list[Door]:
        with self._lock:
            return self._membership.doors

    def publish(self, content: SharedGroup | Note) -> None:
        body = content.but(task=mark_of(content.task)).model_dump_json().encode()
        if len(body) <= messages.MAX_GROUP_BYTES:
            envelope = Envelope.seal(body, self._identity)
            with self._lock:
                remember(self._seen, envelope.id, None, _REMEMBERED)
                self._hold(envelope, isinstance(content, SharedGroup), is_own=True)

    def take(self) -> list[tuple[str, SharedGroup]]:
        """Each after its author. Authors take turns, each with its freshest first."""
        with self._lock:
            waiting = [self._inbox.pop() for _ in range(len(self._inbox))]
            waiting = [pair for pair in waiting if pair[0] in self._membership.peer_ids]
        turns = Counter[str]()

        def turn(pair: tuple[str, SharedGroup]) -> int:
            turns[pair[0]] += 1
            return turns[pair[0]]

        return sorted(waiting, key=turn)

    def take_notes(self) -> list[tuple[str, Note]]:
        """Each after its author, oldest first."""
        with self._lock:
            return [self._notes.popleft() for _ in range(len(self._notes))]

    def refuse(self, peer: str, reason: Refusal) -> None:
        with self._lock:
            self._guard.refuse(peer, reason)

    def refusals(self) -> dict[Refusal, int]:
        with self._lock:
            return self._guard.by_reason()

    def refusals_by_peer(self) -> dict[str, dict[Refusal, int]]:
        with self._lock:
            return self._guard.by_peer()

    def heard_lately(self) -> list[str]:
        since = time.monotonic() - _HEARD_WITHIN_SECONDS
        with self._lock:
            return [peer for peer, at in self._heard.items() if at > since and peer in self._membership.peer_ids]

    def start_afresh_with(self, peer: str) -> None:
        """It may have lost the roster that it had, without which it hears this node no more."""
        with self._lock:
            self._neighbours.pop(peer, None)

    def has_business_with(self, peer: str) -> bool:
        """Whether a message now would carry an envelope, or might ask for one."""
        with self._lock:
            neighbour = self._neighbours[peer]
            offered = neighbour.last.notes + neighbour.last.groups * (len(self._inbox) < self.appetite)
            return bool(neighbour.wants) or any(id not in self._seen for id in offered)

    def message_for(self, peer: str) -> bytes:
        with self._lock:
            membership, neighbour = self._membership, self._neighbours[peer]
            message = Exchange(serials=membership.serials(), rosters=membership.newer_than(neighbour.last.serials)[:2])
            if peer in membership.peer_ids:
                short = self.appetite - len(self._inbox)
                asks, short = self._asker.ask(peer, self._neighbours, self._seen, self.appetite, short)
                groups, notes = ([id for id in reversed(self._held) if self._held[id][1] == kind] for kind in (1, 0))
                envelopes = self._wanted_by(neighbour, sum(len(roster.body) for roster in message.rosters))
                message = message.but(groups=groups, notes=notes, asks=asks, short=short, envelopes=envelopes)
        return message.model_dump_json(exclude_defaults=True).encode()

    def _wanted_by(self, neighbour: Neighbour, size: int) -> list[Envelope]:
        envelopes: list[Envelope] = []
        room = messages.MAX_MESSAGE_BYTES // 2 - size  # the rest is for base64
        while neighbour.wants and room > 0 and len(envelopes) < messages.MOST_ENVELOPES:
            if held := self._held.get(neighbour.wants.pop(0)):
                envelopes.append(held[0])
                room -= len(held[0].body)
        return envelopes

    def receive(self, peer: str, message: bytes) -> bool:
        """Take in what `peer`, the authenticated last hop, has sent. False if it deserves no answer."""
        with self._lock:
            sender = peer if peer in self._membership.peer_ids else STRANGERS
            if not isinstance(exchange := self._read(peer, sender, message), Exchange):
                self.refuse(sender, exchange)
                return False
            neighbour = self._neighbours[peer]
            self._heard[peer] = neighbour.at = time.monotonic()
            neighbour.last = exchange.but(envelopes=[], rosters=[])
            neighbour.wants = list(dict.fromkeys(neighbour.wants + exchange.asks))[-messages.MOST_OFFERS :]
            for envelope in exchange.envelopes:
                if (is_group := neighbour.asked.pop(id := envelope.id, None)) is None:
                    self.refuse(peer, "replayed" if id in self._seen else "unasked")
                elif id not in self._seen:
                    remember(self._seen, id, None, _REMEMBERED)
                    self._admit(peer, envelope, is_group)
        return True

    def _read(self, peer: str, sender: str, message: bytes) -> Exchange | Refusal:
        """A stranger's too, because it may bring the roster that makes it a member."""
        if len(message) > messages.MAX_MESSAGE_BYTES:
            return "oversized"
        if not self._guard.has_time_for(sender, len(message)):
            return "too-fast"
        try:
            exchange = Exchange.model_validate_json(message)
        except ValidationError:
            return "malformed"
        try:
            self._membership.learn(exchange.rosters)
        except ValueError:
            return "forged"
        return exchange if peer in self._membership.peer_ids else "non-member"

    def _admit(self, peer: str, envelope: Envelope, is_group: bool) -> None:
        author = peer_id_of(envelope.public_key)
        if author not in self._membership.peer_ids:
            return self.refuse(peer, "non-member")
        if not is_signed_by(envelope.public_key, envelope.body, envelope.signature):
            return self.refuse(peer, "forged")
        try:
            content = messages.BODY.validate_json(envelope.body)
        except ValidationError:
            return self.refuse(author, "malformed")
        if is_group != isinstance(content, SharedGroup):
            return self.refuse(peer, "unasked")
        if (role := messages.ONLY_FROM.get(type(content))) and self.roles.get(author) != role:
            return self.refuse(author, "not-its-role")
        self._hold(envelope, is_group, is_own=False)
        if author != self.peer_id:  # its own groups come back after a restart
            self._heard[author] = time.monotonic()
            if content.task == self._task:
                _queue(self._inbox if is_group else self._notes, author, content)
        return None

    def _hold(self, envelope: Envelope, is_group: bool, is_own: bool) -> None:
        self._held[envelope.id] = envelope, is_group, is_own
        alike = [id for id, held in self._held.items() if held[1:] == (is_group, is_own)]
        if len(alike) > (_HELD_GROUPS if is_group else _HELD_NOTES):
            del self._held[alike[0]]


def _queue(waiting: deque[tuple[str, Any]], author: str, content: SharedGroup | Note) -> None:
    """One author cannot push out the others'."""
    its = [place for place, pair in enumerate(waiting) if pair[0] == author]
    if len(its) >= _WAITING_AN_AUTHOR:
        del waiting[its[0]]
    waiting.append((author, content))
