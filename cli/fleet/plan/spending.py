"""What rentals have cost, by the day."""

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


def _midnight(day: date) -> float:
    return datetime.combine(day, time()).timestamp()
