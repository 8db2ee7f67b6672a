"""The cheapest set of offers with enough cards: a knapsack, solved exactly.

A machine is often listed several times, whole and in parts, and renting one of those removes others. Offers of one
size are taken to be different cards, so a set holds only one size from each machine.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from fleet.market import Offer

DOOR_PREMIUM = 0.10
Cost = Callable[[Offer], float]
_Chain = tuple[list[Offer], "_Chain"] | None


def _alternatives(offers: Sequence[Offer]) -> Iterator[list[list[Offer]]]:
    """For each machine, its offers by size."""
    machines: dict[str | int, dict[int, list[Offer]]] = defaultdict(lambda: defaultdict(list))
    for index, offer in enumerate(offers):
        machines[offer.machine_key or index][offer.gpus] += [offer] * offer.stock
    return (list(sizes.values()) for sizes in machines.values())


def most_cards(offers: Sequence[Offer]) -> int:
    return sum(max(len(alike) * alike[0].gpus for alike in sizes) for sizes in _alternatives(offers))


def cheapest(offers: Sequence[Offer], gpus: int, cost: Cost) -> list[Offer] | None:
    """None if there are not that many cards. Between equals, earlier offers win."""
    totals: list[float] = [0, *[math.inf] * gpus]  # by number of cards; the last is that many or more
    chains: list[_Chain] = [None] * (gpus + 1)
    for sizes in _alternatives(offers):
        before = list(zip(totals[:gpus], chains, strict=False))
        for alike in sizes:
            ranked, price = sorted(alike, key=cost)[: math.ceil(gpus / alike[0].gpus)], 0
            for count, offer in enumerate(ranked, start=1):
                price += round(cost(offer) * 1e9)  # whole numbers, so that equal sums are equal
                for cards, (total, chain) in enumerate(before, start=count * offer.gpus):
                    reached = cards if cards < gpus else gpus
                    if total + price < totals[reached]:
                        totals[reached], chains[reached] = total + price, (ranked[:count], chain)
    chosen: list[Offer] = []
    last = chains[gpus]
    while last:
        chosen, last = last[0] + chosen, last[1]
    return None if totals[gpus] == math.inf else chosen


def by_the_hour(offer: Offer) -> float:
    return offer.usd_per_hour


def best_value(
    offers: Sequence[Offer], gpus: int, hours_at: Callable[[float], float], most_usd_per_hour: float
) -> list[Offer] | None:
    """The cheapest over the expected length of the run, or by the hour if only that keeps under the hourly cap."""
    if (hourly := cheapest(offers, gpus, by_the_hour)) is None:
        return None
    hours = hours_at(sum(map(by_the_hour, hourly)))
    overall = cheapest(offers, gpus, lambda offer: offer.usd_for(hours)) or []
    return overall if sum(map(by_the_hour, overall)) <= most_usd_per_hour + 1e-6 else hourly


def with_a_door(
    offers: Sequence[Offer], chosen: list[Offer], gpus: int, hours: float, most_usd_per_hour: float
) -> list[Offer]:
    """In place of `chosen`, a set in which one host can be reached, if that costs little more."""

    def cost(offer: Offer) -> float:
        return offer.usd_for(hours)

    most, sets = (1 + DOOR_PREMIUM) * sum(map(cost, chosen)), []
    best_of_size = {one.gpus: one for one in sorted((one for one in offers if one.has_door), key=cost, reverse=True)}
    for door in (door for door in best_of_size.values() if cost(door) <= most):
        rest = [one for one in offers if one is not door and not (door.machine and one.machine_key == door.machine_key)]
        if (others := cheapest(rest, gpus - door.gpus, cost) if gpus > door.gpus else []) is not None:
            sets.append([door, *others])
    sets = [one for one in sets if sum(map(cost, one)) <= most and sum(map(by_the_hour, one)) <= most_usd_per_hour]
    return min(sets, key=lambda one: sum(map(cost, one)), default=chosen)
