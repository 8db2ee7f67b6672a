"""What to ask peers for. A node takes in only what it or a neighbour can train on, however large the swarm is."""

import time
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from fleet_node.swarm.messages import MOST_OFFERS, Exchange

_DUE_SECONDS = 3.0
_MOST_GROUPS, _MOST_NOTES = 16, 32


T = TypeVar("T")


def remember(recent: dict[str, T], key: str, value: T, most: int) -> T:
    """Keeps an earlier value, and returns the one that is kept."""
    kept = recent.setdefault(key, value)
    if len(recent) > most:
        del recent[next(iter(recent))]
    return kept


@dataclass
class Neighbour:
    """A peer that this node calls or is called by."""

    last: Exchange = field(default_factory=Exchange)
    at: float = 0.0
    wants: list[str] = field(default_factory=list)
    asked: dict[str, bool] = field(default_factory=dict)
    """Whether each was offered as a group."""


class Asker:
    def __init__(self) -> None:
        self._due: dict[tuple[str, str], tuple[float, bool]] = {}
        self._first_asked: dict[str, float] = {}

    def ask(
        self, peer: str, neighbours: Mapping[str, Neighbour], seen: Container[str], appetite: int, short: int
    ) -> tuple[list[str], int]:
        """With how short this node then still is. One that offers and never sends holds up only its own share."""
        now, neighbour = time.monotonic(), neighbours[peer]
        self._due = {key: due for key, due in self._due.items() if now - due[0] < _DUE_SECONDS and key[1] not in seen}
        live = [one for one in neighbours.values() if now - one.at < _DUE_SECONDS]
        coming = [whom for (whom, _), (_, is_group) in self._due.items() if is_group]
        relayed = max((min(one.last.short, 4 * _MOST_GROUPS) for one in live if one is not neighbour), default=0)
        share = min(_MOST_GROUPS, -(-max(appetite, relayed) // max(1, len(live))))

        def pick(offers: Iterable[str], most: int, is_group: bool) -> list[str]:
            free = (id for id in offers if id not in seen and (peer, id) not in self._due)
            picked = [id for id in free if now - self._first_asked.get(id, -_DUE_SECONDS) >= _DUE_SECONDS]
            for id in (picked := picked[: max(0, most)]):
                self._due[peer, id] = now, is_group
                remember(self._first_asked, id, now, 16 * MOST_OFFERS)
                remember(neighbour.asked, id, is_group, MOST_OFFERS)
            return picked

        groups = pick(neighbour.last.groups, min(share - coming.count(peer), max(short, relayed) - len(coming)), True)
        notes = pick(reversed(neighbour.last.notes), _MOST_NOTES, False)
        return groups + notes, max(0, short - len(coming) - len(groups))
