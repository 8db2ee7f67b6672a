"""When a rental counts as gone, what a fleet may cost, and when it has reached a limit."""

import math
from collections.abc import Sequence
from typing import Literal

from fleet import units
from fleet.market import Listing, Offer, Rental
from fleet.model import Fleet

GRACE_SECONDS = 300
"""How long after its create a rental may be missing from the provider's list and still turn up."""
DEFAULT_LIMIT_SECONDS = 24 * 3600
IDLE_SECONDS = 30 * 60
SAVE_SECONDS = 10 * 60
"""How long a rental at a limit is kept while its checkpoints cannot be saved."""
RESERVE_SECONDS = 30 * 60
"""What a balance must still cover once its rentals have been saved."""
BACKSTOP_SECONDS = 3600
"""How long after a limit a rental ends itself, where it can."""
BAD_MACHINE_SECONDS = 7 * 24 * 3600
_HEADROOM = 1.25

Absence = Literal["gone", "too-soon", "untagged-twin", "other-account"]


def find_listing(rental: Rental, fleet_id: str, listings: Sequence[Listing]) -> Listing | None:
    if rental.id:
        return next((one for one in listings if one.id == rental.id), None)
    return next((one for one in listings if (one.fleet_id, one.intent) == (fleet_id, rental.intent)), None)


def read_absence(rental: Rental, listings: Sequence[Listing], account: str, asked_at: float) -> Absence:
    """What it means that a listing, which succeeded, lacks this rental."""
    if rental.account != account:
        return "other-account"
    if not rental.acknowledged and asked_at - rental.created_at < GRACE_SECONDS:
        return "too-soon"
    if rental.id is None and any(one.offer_id == rental.offer.id and one.intent is None for one in listings):
        return "untagged-twin"
    return "gone"


def price_to_confirm(fleet: Fleet, usd_per_hour: float, rents: bool) -> float:
    """The plan is the cheapest, so a replacement needs room above it. An `up` that rents nothing adds none."""
    most = fleet.settings.max_price or round(usd_per_hour * _HEADROOM, 6)
    return most if rents else max(usd_per_hour, min(most, fleet.confirmed_usd_per_hour))


def replacements_for(rentals: int) -> int:
    return max(3, rentals // 2)


def balance_to_rent(offers: Sequence[Offer], usd_per_hour_held: float) -> float:
    """An hour of everything on the account, so that a new rental does not meet the reserve as it comes up."""
    return usd_per_hour_held + sum(offer.usd_for(1) for offer in offers)


def is_low(balance_usd: float, usd_per_hour: float) -> bool:
    return balance_usd < usd_per_hour * (RESERVE_SECONDS + SAVE_SECONDS) / 3600


def idle_seconds(stalls: Sequence[float | None]) -> float:
    """A workload that declares no progress is never idle, and one that does has time for a restart to help."""
    return max([IDLE_SECONDS, *(2 * (seconds or math.inf) for seconds in stalls)])


def deadline(fleet: Fleet, is_renting: bool) -> float | None:
    settings = fleet.settings
    if isinstance(settings.time_limit, float):
        return fleet.started_at + settings.time_limit
    if (settings.time_limit, settings.budget, settings.steps) != (None, None, None):
        return None
    return fleet.renting_since + DEFAULT_LIMIT_SECONDS if is_renting else None


def seconds_left(fleet: Fleet, usd_per_hour: float, usd_spent: float, now: float) -> float:
    """Until the time limit or the budget is reached: infinite without either, and negative past one."""
    end, budget = deadline(fleet, is_renting=True), fleet.settings.budget
    by_budget = (budget - usd_spent) / usd_per_hour * 3600 if budget and usd_per_hour else math.inf
    return min(math.inf if end is None else end - now, by_budget)


def limit_reached(fleet: Fleet, is_renting: bool, usd_spent: float, now: float) -> str | None:
    if (end := deadline(fleet, is_renting)) is not None and now >= end:
        return "its time limit (--for)"
    if (budget := fleet.settings.budget) is not None and usd_spent >= budget:
        return f"its budget of {units.usd(budget)} (--budget)"
    return None
