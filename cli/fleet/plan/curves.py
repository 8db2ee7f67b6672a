"""A run's history in a bounded number of points, evenly spread however long it runs."""

import itertools
from collections.abc import Sequence

from fleet.readings import Point
from fleet_node.contract.status import Progress

MOST_POINTS = 256


def extended(points: Sequence[Point], progress: Progress) -> tuple[Point, ...]:
    """The last point is always the newest. A run that went back to a checkpoint forgets what came after it."""
    kept = [point for point in points if point.step < progress.step]
    kept = kept or [Point(step=0, reward=None, accuracy=progress.first_accuracy)]
    if len(kept) > 1 and kept[-1].step - kept[-2].step < 2 * progress.step / MOST_POINTS:
        kept.pop()
    if len(kept) >= MOST_POINTS:
        kept = [kept[0], *(_merged(kept[i : i + 2]) for i in range(1, len(kept), 2))]
    return (*kept, Point(step=progress.step, reward=progress.reward, accuracy=progress.accuracy))


def reward_trend(points: Sequence[Point], count: int) -> list[float]:
    """The mean reward over each of at most `count` stretches of the run."""
    rewards = [point.reward for point in points if point.reward is not None]
    ends = [len(rewards) * index // count for index in range(count + 1)]
    return [_mean(rewards[start:end]) for start, end in itertools.pairwise(ends) if end > start]


def _merged(points: Sequence[Point]) -> Point:
    rewards = [point.reward for point in points if point.reward is not None]
    return points[-1].but(reward=_mean(rewards) if rewards else None)


def _mean(values: Sequence[float]) -> float:
    return sum(value / len(values) for value in values)  # a host may send numbers whose sum is too large
