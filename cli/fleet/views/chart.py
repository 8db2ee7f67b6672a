"""The geometry of a line chart, for the report's SVG."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 520, 250
LEFT, RIGHT, TOP, BOTTOM = 52, 490, 12, 222
_LARGEST = 1e19

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    title: str
    lines: dict[str, list[tuple[float, float]]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def _ticks(values: Sequence[float], least_step: float) -> list[float]:
    """Round numbers that span the values and zero."""
    low, high = min(0, *values), max(0, *values)
    rough = max((high - low or 1) / 5, least_step)
    step = next(size for times in (1, 2, 5, 10) if (size := times * 10 ** math.floor(math.log10(rough))) >= rough)
    first = math.floor(low / step)
    return [index * step for index in range(first, max(first + 1, math.ceil(high / step)) + 1)]


def draw(title: str, series: Mapping[str, Points], y_label: Callable[[float], str], least_x_step: float) -> Chart:
    """A chart without lines has no axes."""
    lines = {name: [(x, max(-_LARGEST, min(y, _LARGEST))) for x, y in line] for name, line in series.items() if line}
    if not lines:
        return Chart(title, {}, [], [])
    xs = _ticks([x for line in lines.values() for x, _ in line], least_x_step)
    ys = _ticks([y for line in lines.values() for _, y in line], 1e-4)

    def across(x: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (x - xs[0]) / (xs[-1] - xs[0]), 1)

    def up(y: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (y - ys[0]) / (ys[-1] - ys[0]), 1)

    placed = {name: [(across(x), up(y)) for x, y in line] for name, line in lines.items()}
    return Chart(title, placed, [(across(x), f"{x:,g}") for x in xs], [(up(y), y_label(y)) for y in ys])
