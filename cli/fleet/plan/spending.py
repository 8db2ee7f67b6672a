"""What rentals have cost, by the day, over time and by run."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta

from fleet.market import Rental


def by_day(rentals: Iterable[Rental], now: float) -> dict[date, float]:
    """In this machine's time zone, oldest first. Providers give one figure for a rental, so it is spread evenly."""
    days: dict[date, float] = defaultdict(float)
    for rental in rentals:
        usd, start = rental.usd_spent(now), rental.created_at
        end, day = max(rental.ended_at or now, start + 1), date.fromtimestamp(start)
        while usd and (dawn := _midnight(day)) < end:
            following = day + timedelta(days=1)
            days[day] += usd * (min(end, _midnight(following)) - max(start, dawn)) / (end - start)
            day = following
    return dict(sorted(days.items()))


def over_time(rentals: Iterable[Rental], now: float) -> list[tuple[float, float]]:
    """The total so far, at each moment at which a rental began or ended."""
    changes: dict[float, float] = defaultdict(float)
    for rental in rentals:
        end = max(rental.ended_at or now, rental.created_at + 1)
        usd_a_second = rental.usd_spent(now) / (end - rental.created_at)
        changes[rental.created_at] += usd_a_second
        changes[end] -= usd_a_second
    totals, usd, rate = list[tuple[float, float]](), 0.0, 0.0
    for moment in sorted(changes):
        usd += rate * (moment - totals[-1][0]) if totals else 0
        totals.append((moment, usd))
        rate += changes[moment]
    return totals


def by_run(rentals: Iterable[Rental], now: float) -> dict[str | None, float]:
    """A rental's cost is shared equally by its nodes, and a node's share by its runs according to their tokens."""
    runs: dict[str | None, float] = defaultdict(float)
    for rental in rentals:
        nodes = defaultdict(list)
        for placement, work in rental.work.items():
            nodes[placement.rpartition(".")[0]].append(work)
        for works in nodes.values():
            for work in works:
                share = (work.tokens + 1) / sum(one.tokens + 1 for one in works) / len(nodes)
                runs[work.run] += share * rental.usd_spent(now)
    return dict(runs)


def _midnight(day: date) -> float:
    return datetime.combine(day, time()).timestamp()
