"""A run's history in a bounded number of points, evenly spread however long it runs."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from fleet.readings import Point
from fleet_node.contract.status import Progress

MOST_POINTS = 256
_LARGEST = 1e19  # a host may send numbers that overflow in a sum


def extended(points: Sequence[Point], progress: Progress) -> tuple[Point, ...]:
    """The last point is always the newest. A run that went back to a checkpoint forgets what came after it."""
    kept = [Point(step=0, reward=None, accuracy=progress.first_accuracy)]
    kept += [point for point in points if 0 < point.step < progress.step]
    if len(kept) > 1 and kept[-1].step - kept[-2].step < 2 * progress.step / MOST_POINTS:
        kept.pop()
    if len(kept) >= MOST_POINTS:
        kept = [kept[0], *(_merged(kept[i : i + 2]) for i in range(1, len(kept), 2))]
    reward = progress.reward and max(-_LARGEST, min(progress.reward, _LARGEST))
    return (*kept, Point(step=progress.step, reward=reward, accuracy=progress.accuracy))


def reward_trend(points: Sequence[Point], count: int) -> list[float]:
    """The mean reward over each of `count` equal stretches of the run, where it has one."""
    stretches = defaultdict(list)
    for before, point in itertools.pairwise(points):
        if point.reward is not None:
            stretches[(point.step - 1) * count // points[-1].step].append((point.reward, point.step - before.step))
    return [_mean(rewards) for rewards in stretches.values()]


def _merged(points: Sequence[Point]) -> Point:
    rewards = [(point.reward, 1) for point in points if point.reward is not None]
    return replace(points[-1], reward=_mean(rewards) if rewards else None)


def _mean(weighted: Sequence[tuple[float, int]]) -> float:
    total = sum(weight for _, weight in weighted)
    return sum(value * (weight / total) for value, weight in weighted)
