"""When a rental counts as gone, and when a fleet has reached a limit."""

from collections.abc import Sequence
from typing import Literal

from fleet import units
from fleet.model import Fleet, Listing, Rental

GRACE_SECONDS = 300
"""How long after its create a rental may be missing from the provider's list and still turn up."""
DEFAULT_LIMIT_SECONDS = 24 * 3600
IDLE_SECONDS = 30 * 60
SAVE_SECONDS = 10 * 60
"""How long a rental at a limit is kept while its checkpoints cannot be saved."""

Absence = Literal["gone", "too-soon", "untagged-twin", "other-account"]


def find_listing(rental: Rental, fleet_id: str, listings: Sequence[Listing]) -> Listing | None:
    tags = (fleet_id, rental.intent)
    return next((one for one in listings if one.id == rental.id or (one.fleet_id, one.intent) == tags), None)


def read_absence(rental: Rental, listings: Sequence[Listing], account: str, asked_at: float) -> Absence:
    """What it means that a listing, which succeeded, lacks this rental."""
    if rental.account != account:
        return "other-account"
    if not rental.acknowledged and asked_at - rental.created_at < GRACE_SECONDS:
        return "too-soon"
    if rental.id is None and any(one.offer_id == rental.offer.id and one.intent is None for one in listings):
        return "untagged-twin"
    return "gone"


def deadline(fleet: Fleet, rentals: Sequence[Rental]) -> float | None:
    limit = fleet.settings.time_limit
    if isinstance(limit, float):
        return fleet.started_at + limit
    if limit is None and fleet.settings.budget is None and rentals:
        return min(rental.created_at for rental in rentals) + DEFAULT_LIMIT_SECONDS
    return None


def limit_reached(fleet: Fleet, rentals: Sequence[Rental], usd_spent: float, now: float) -> str | None:
    if (end := deadline(fleet, rentals)) is not None and now >= end:
        return "its time limit (--for)"
    if (budget := fleet.settings.budget) is not None and usd_spent >= budget:
        return f"its budget of {units.usd(budget)} (--budget)"
    return None
