"""Rents a plan's offers, and replacements: for an offer that is taken, and for a rental that failed or was lost."""

import time
from collections.abc import Sequence

from fleet import units
from fleet.errors import FleetError, OfferGone, RateLimited
from fleet.market import Offer
from fleet.ops import shopping
from fleet.ops.parallel import Report
from fleet.ops.rentals import Rentals
from fleet.plan import money
from fleet.store.fleets import Store

_RATE_LIMITED_TRIES = 20
_MOST_TAKEN = 20


class Renting:
    def __init__(self, store: Store, rentals: Rentals, report: Report) -> None:
        self._store, self._rentals, self._report = store, rentals, report
        self._taken: set[tuple[str, str]] = set()

    def rent_plan(self, planned: Sequence[Offer]) -> None:
        if any(host.rental and host.leaving for host in self._store.hosts.all()):
            raise FleetError("nothing was rented, because a rental that should have left may still be billing")
        self._rent(planned, self._store.missing_gpus())

    def replace(self) -> None:
        """What is owed is struck out first, so a crash costs a replacement and never doubles one."""
        store = self._store
        with store.transaction():
            gpus = min(store.fleet().gpus_to_replace, self._store.missing_gpus())
            store.fleets.set(store.name, gpus_to_replace=0)
        if gpus > 0 and store.fleet().active:
            self._rent(self._others(gpus), gpus)

    def _rent(self, planned: Sequence[Offer], short: int) -> None:
        queue, why_not = list(planned), None
        while queue:
            offer = queue.pop(0)
            try:
                self._rent_patiently(offer)
                short -= offer.gpus
            except OfferGone:
                self._taken.add((offer.provider, offer.id))
                try:
                    queue = self._others(short)
                except FleetError as error:  # the rest of the plan stands
                    why_not = error
        if short > 0:
            raise FleetError(f"an offer was taken, and {units.count(short, 'GPU')} could not be rented: {why_not}")

    def _others(self, gpus: int) -> list[Offer]:
        store, fleet = self._store, self._store.fleet()
        if len(self._taken) > _MOST_TAKEN:
            raise FleetError(f"so were the next {_MOST_TAKEN}")
        room = fleet.confirmed_usd_per_hour - store.usd_per_hour()
        staying = [host for host in store.hosts.all() if not host.leaving]
        choice = shopping.choose(store, fleet, staying, gpus, store.idle_nodes(), room, self._taken)
        if choice.unfunded:
            raise FleetError(choice.unfunded)
        if not self._rentals.is_confirmed(choice.offers):
            most = units.usd(fleet.confirmed_usd_per_hour)
            raise FleetError(f"no replacement fits the confirmed price of {most} an hour; `fleet up` plans again")
        now, price = time.time(), store.usd_per_hour() + sum(offer.usd_per_hour for offer in choice.offers)
        spent = store.usd_spent(now) + sum(offer.usd_for(0) for offer in choice.offers)
        if money.seconds_left(fleet, price, spent, now) <= 0:
            raise FleetError("no replacement fits what is left of the budget or the time")
        return choice.offers

    def _rent_patiently(self, offer: Offer) -> None:
        for _ in range(_RATE_LIMITED_TRIES):
            try:
                return self._rentals.rent(offer, self._report)
            except RateLimited as error:
                until = time.monotonic() + error.retry_after
                while time.monotonic() < until and self._store.fleet().active:
                    time.sleep(0.25)
        return self._rentals.rent(offer, self._report)
