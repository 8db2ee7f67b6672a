"""How sure an exam's result is."""

import math

_Z = 1.959964
NOISE = 0.05


def accuracy(marks: str) -> float:
    return marks.count("1") / len(marks)


def interval(marks: str) -> tuple[float, float]:
    """Wilson's, at 95%."""
    share, spread = accuracy(marks), _Z**2 / len(marks)
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return max(0, (share + spread / 2 - half) / (1 + spread)), min(1, (share + spread / 2 + half) / (1 + spread))


def chance_of_gap(marks: str, others: str) -> float:
    """That two equally good models would differ this much on the same problems: McNemar's exact test."""
    pairs = list(zip(marks, others, strict=True))
    won, lost = pairs.count(("1", "0")), pairs.count(("0", "1"))
    return min(1.0, 2 * sum(math.comb(won + lost, few) for few in range(min(won, lost) + 1)) / (1 << won + lost))
