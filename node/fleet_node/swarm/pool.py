"""The groups that a node holds: to pass on to peers, and to train on."""

import itertools
import threading
import time
from collections import Counter, deque

from pydantic import ValidationError

from fleet_node.contract.identity import Identity, is_signed_by, peer_id_of
from fleet_node.contract.spec import Role
from fleet_node.contract.status import Refusal
from fleet_node.swarm import messages
from fleet_node.swarm.messages import Envelope, Exchange, Note, SharedGroup

_HELD = 64
_REMEMBERED = 20_000
_HEARD_WITHIN_SECONDS = 60


class Pool:
    """Safe to use from the training thread and the network's at once."""

    def __init__(self, identity: Identity, task: str) -> None:
        self.members: frozenset[str] = frozenset()
        self.roles: dict[str, Role] = {}
        self._identity = identity
        self.peer_id = identity.peer_id
        self._task = task
        self._lock = threading.RLock()
        self._held: deque[tuple[str, Envelope]] = deque(maxlen=_HELD)
        self._inbox: deque[SharedGroup] = deque(maxlen=_HELD)
        self._notes: deque[tuple[str, Note]] = deque(maxlen=4 * _HELD)
        self._seen: dict[str, None] = {}
        self._known_to: dict[str, set[str]] = {}
        self._heard: dict[str, float] = {}
        self._refused: Counter[Refusal] = Counter()

    def publish(self, content: SharedGroup | Note) -> None:
        body = content.model_dump_json().encode()
        if len(body) <= messages.MAX_GROUP_BYTES:
            envelope = Envelope.seal(body, self._identity)
            with self._lock:
                self._remember(envelope.id)
                self._held.append((envelope.id, envelope))

    def take(self) -> SharedGroup | None:
        """The freshest foreign group that has not been taken yet."""
        with self._lock:
            return self._inbox.pop() if self._inbox else None

    def take_notes(self) -> list[tuple[str, Note]]:
        """Each after its author, oldest first."""
        with self._lock:
            return [self._notes.popleft() for _ in range(len(self._notes))]

    def refuse(self, reason: Refusal) -> None:
        with self._lock:
            self._refused[reason] += 1

    def refusals(self) -> dict[Refusal, int]:
        with self._lock:
            return dict(self._refused)

    def heard_lately(self) -> list[str]:
        since = time.monotonic() - _HEARD_WITHIN_SECONDS
        with self._lock:
            return [peer for peer, at in self._heard.items() if at > since]

    def message_for(self, peer: str) -> bytes:
        with self._lock:
            known = self._known_to.get(peer, set())
            lacking = [envelope for id, envelope in self._held if id not in known][-messages.MAX_GROUPS_A_MESSAGE :]
            recent = list(itertools.islice(reversed(self._seen), messages.MAX_KNOWN_IDS))
        while sum(len(envelope.body) for envelope in lacking) > messages.MAX_MESSAGE_BYTES // 2:  # room for base64
            del lacking[0]
        return Exchange(known=recent, envelopes=lacking).model_dump_json().encode()

    def receive(self, peer: str, message: bytes) -> bool:
        """Take in what `peer`, the authenticated last hop, has sent. False if it deserves no answer."""
        if peer not in self.members:
            self.refuse("non-member")
            return False
        try:
            exchange = Exchange.model_validate_json(message)
        except ValidationError:
            self.refuse("malformed")
            return False
        with self._lock:
            self._heard[peer] = time.monotonic()
            self._known_to[peer] = set(exchange.known)
            for envelope in exchange.envelopes:
                if envelope.id not in self._seen:
                    self._remember(envelope.id)
                    if reason := self._admit(envelope):
                        self.refuse(reason)
        return True

    def _admit(self, envelope: Envelope) -> Refusal | None:
        author = peer_id_of(envelope.public_key)
        if author not in self.members:
            return "non-member"
        if not is_signed_by(envelope.public_key, envelope.body, envelope.signature):
            return "forged"
        try:
            content = messages.BODY.validate_json(envelope.body)
        except ValidationError:
            return "malformed"
        if (role := messages.ONLY_FROM.get(type(content))) and self.roles.get(author) != role:
            return "not-its-role"
        self._held.append((envelope.id, envelope))
        if author != self.peer_id:  # its own groups come back after a restart
            self._heard[author] = time.monotonic()
            if content.task != self._task:
                return None
            if isinstance(content, SharedGroup):
                self._inbox.append(content)
            else:
                self._notes.append((author, content))
        return None

    def _remember(self, id: str) -> None:
        self._seen[id] = None
        if len(self._seen) > _REMEMBERED:
            del self._seen[next(iter(self._seen))]
