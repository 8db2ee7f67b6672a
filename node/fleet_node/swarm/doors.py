"""Which doors a node calls: the next two that let it in, round the ring of peer ids.

The doors so form a ring among themselves, which no one loss parts, and each is called by a like share of the nodes.
Those that are passed over are tried again, so that parts join after a partition.
"""

import time
from collections.abc import Iterable

from fleet_node.contract.roster import Door

ENTERED = 2
_TRIED_AT_ONCE = 4
_LONGEST_WAIT_SECONDS = 20


class Doors:
    def __init__(self, peer_id: str) -> None:
        self.entered: frozenset[Door] = frozenset()
        self._peer_id = peer_id
        self._shut: dict[Door, tuple[float, float]] = {}
        """When to try each again, and how long that wait was."""

    def to_call(self, doors: Iterable[Door]) -> list[Door]:
        now, entered, others = time.monotonic(), list[Door](), list[Door]()
        for door in sorted(doors, key=lambda door: (door.peer_id < self._peer_id, door.peer_id)):
            if door.peer_id != self._peer_id and len(entered) < ENTERED:
                (entered if door in self.entered else others).append(door)
        self.entered = frozenset(entered)
        self._shut = {door: self._shut.get(door, (0, 0)) for door in others}
        due = sorted((door for door in others if self._shut[door][0] <= now), key=lambda door: self._shut[door][0])
        return entered + due[:_TRIED_AT_ONCE]

    def note(self, door: Door, answered: bool) -> None:
        self.entered = self.entered | {door} if answered else self.entered - {door}
        wait = min(_LONGEST_WAIT_SECONDS, 1 + 2 * self._shut.get(door, (0, 0))[1])
        self._shut[door] = time.monotonic() + wait, wait
