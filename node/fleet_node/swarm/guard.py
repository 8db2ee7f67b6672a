"""Bounds the work that each peer can cause, and counts what is refused."""

import time
from collections import Counter, defaultdict

from fleet_node.contract.status import MOST_BLAMED, Refusal

_UNITS_A_SECOND, _BURST_SECONDS = 10, 6
_UNIT_BYTES = 64 * 1024


class Guard:
    def __init__(self) -> None:
        self._paid_until: dict[str, float] = {}
        self._refused: dict[str, Counter[Refusal]] = defaultdict(Counter)

    def has_time_for(self, peer: str, size: int) -> bool:
        """A message costs a unit, and one more for each 64 KiB."""
        now = time.monotonic()
        paid_until = max(now, self._paid_until.get(peer, now)) + (1 + size // _UNIT_BYTES) / _UNITS_A_SECOND
        if has_time := paid_until - now <= _BURST_SECONDS:
            self._paid_until[peer] = paid_until
        return has_time

    def refuse(self, peer: str, reason: Refusal) -> None:
        self._refused[peer][reason] += 1

    def by_reason(self) -> dict[Refusal, int]:
        return dict(sum(self._refused.values(), Counter[Refusal]()))

    def by_peer(self) -> dict[str, dict[Refusal, int]]:
        worst = sorted(self._refused, key=lambda peer: -self._refused[peer].total())[:MOST_BLAMED]
        return {peer: dict(self._refused[peer]) for peer in worst}
