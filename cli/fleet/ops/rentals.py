"""Keeps the ledger true to the providers: the only code that rents, releases or strikes off a rental."""

import secrets
import threading
import time
from collections.abc import Sequence

from fleet import providers, units
from fleet.errors import Cancelled, FleetError, OfferGone, ProviderError, RateLimited, Refused
from fleet.model import Host, Listing, Node, Offer, Rental
from fleet.ops.parallel import Report
from fleet.plan import money, offers
from fleet.plan.placing import Job
from fleet.store.fleets import Store, unused_name

POLL_SECONDS = 2.0
RELEASE_SECONDS = 90.0
_RATE_LIMITED_TRIES = 20
_WHY_UNSURE: dict[money.Absence, str] = {
    "too-soon": "the provider does not list it yet, so it may still appear",
    "untagged-twin": "an untagged rental on the same machine may be it; look in the provider's console",
    "other-account": "it was rented with another API key; use that key, or check the console and use `down --forget`",
}


class Rentals:
    """Safe to use from several threads, which then share each listing."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._providers: dict[str, providers.Provider] = {}
        self._lock = threading.Lock()
        self._refreshed = -POLL_SECONDS
        self._failure: FleetError | None = None
        self._names = {host.name for host in store.hosts.all()}
        self.absences: dict[str, money.Absence] = {}
        """Hosts that the last listing lacked, but that cannot be counted as gone."""

    def provider(self, name: str) -> providers.Provider:
        if name not in self._providers:
            self._providers[name] = providers.connect(name)
        return self._providers[name]

    def refresh(self) -> None:
        with self._lock:
            if time.monotonic() - self._refreshed >= POLL_SECONDS:
                self._failure = None
                try:
                    self._read_listings()
                except FleetError as error:
                    self._failure = error
                self._refreshed = time.monotonic()
                self._store.fleets.set(self._store.name, provider_problem=self._failure and str(self._failure))
            if self._failure:
                raise self._failure

    def _read_listings(self) -> None:
        rented = [(host, host.rental) for host in self._store.hosts.all() if host.rental]
        self.absences = {}
        for name in {host.provider for host, _ in rented}:
            provider, asked_at = self.provider(name), time.time()
            listings = provider.rentals()
            for host, rental in (pair for pair in rented if pair[0].provider == name):
                if listing := money.find_listing(rental, self._store.fleet().id, listings):
                    self._note_listed(host, listing, provider.account, asked_at)
                elif (absence := money.read_absence(rental, listings, provider.account, asked_at)) != "gone":
                    self.absences[host.name] = absence
                elif rental.id is None or provider.is_gone(rental.id):
                    self._store.end_rental(host.name, asked_at)
                    if not host.leaving:
                        self._store.add_notice(f"{host.name} is gone at the provider; `fleet up` rents another")

    def _note_listed(self, host: Host, listing: Listing, account: str, at: float) -> None:
        self._change(host.name, id=listing.id, acknowledged=True, account=account, progress=listing.progress)
        if listing.charged_usd is not None:
            self._change(host.name, charged_usd=listing.charged_usd, charged_at=at)
        if listing.address and listing.address != host.address:
            self._store.hosts.set(host.name, address=listing.address)

    def _change(self, name: str, **fields: object) -> None:
        self._store.hosts.update(name, lambda host: host.but(rental=host.rental and host.rental.but(**fields)))

    def why_unsure(self, name: str) -> str | None:
        return _WHY_UNSURE.get(self.absences.get(name, "gone"))

    def market(self, job: Job, waiting: Sequence[Node]) -> offers.Market:
        held = {(rental.offer.provider, rental.offer.id) for rental in self._store.rentals()}
        listed = [offer for name in job.settings.markets for offer in self.provider(name).offers()]
        return offers.screen([o for o in listed if (o.provider, o.id) not in held], job, waiting)

    def rent_all(self, planned: Sequence[Offer], report: Report) -> None:
        """An offer that has been taken meanwhile is replaced, if the confirmed price allows."""
        queue, tried, rented_gpus = list(planned), set(), 0
        fleet = self._store.fleet()
        short = fleet.rented_gpus - sum(
            host.gpus for host in self._store.hosts.all() if host.rental and not host.leaving
        )
        while queue:
            offer = queue.pop(0)
            tried.add((offer.provider, offer.id))
            try:
                self._rent_patiently(offer, report)
                rented_gpus += offer.gpus
            except OfferGone as error:
                market = self.market(Job(fleet.settings, fleet.base), self._store.idle_nodes())
                left = [other for other in market.usable if (other.provider, other.id) not in tried]
                others = offers.cheapest(left, max(0, short - rented_gpus))
                if others is not None and self._is_confirmed(others):
                    queue = others
                else:  # the rest of the plan stands
                    report(f"offer {offer.id}", f"taken, with nothing else within the confirmed price ({error})")
        if rented_gpus < short:
            missing = units.count(short - rented_gpus, "GPU")
            raise FleetError(f"{missing} could not be rented at the confirmed price; `fleet up` plans again")

    def _is_confirmed(self, more: Sequence[Offer]) -> bool:
        total = self._store.usd_per_hour() + sum(offer.usd_per_hour for offer in more)
        return total <= self._store.fleet().confirmed_usd_per_hour + 1e-6

    def _rent_patiently(self, offer: Offer, report: Report) -> None:
        for _ in range(_RATE_LIMITED_TRIES):
            try:
                return self._rent(offer, report)
            except RateLimited as error:
                time.sleep(error.retry_after)
        return self._rent(offer, report)

    def _rent(self, offer: Offer, report: Report) -> None:
        store, provider = self._store, self.provider(offer.provider)
        rental = Rental(intent=secrets.token_hex(8), offer=offer, account=provider.account, created_at=time.time())
        with store.transaction():
            fleet = store.fleet()
            if not fleet.active:
                raise Cancelled("the fleet was brought down meanwhile")
            if not self._is_confirmed([offer]):
                raise FleetError("nothing more was rented, because a rental that should have left is still billing")
            self._names.add(name := unused_name(offer.provider, self._names))
            store.hosts.put(Host(name=name, provider=offer.provider, rental=rental, ssh_key=fleet.settings.ssh_key))
        report(name, f"renting {offer.gpus} x {offer.gpu_model}")
        try:
            id = provider.rent(offer, fleet.settings.image or fleet.settings.base_image, fleet.id, rental.intent)
        except Refused as error:
            store.remove_host(name)
            report(name, f"not rented: {error}")
            raise
        except ProviderError as error:  # it counts as rented until listings settle it
            report(name, f"{error}; watching for the rental")
        else:
            self._change(name, id=id)

    def release(self, name: str) -> None:
        """Returns once the provider has confirmed that the rental is gone."""
        deadline, accepted = time.monotonic() + RELEASE_SECONDS, False
        while (host := self._store.hosts.get(name)) and host.rental:
            try:
                if (
                    host.rental.id
                    and not accepted
                    and (accepted := self.provider(host.provider).release(host.rental.id))
                ):
                    self._change(name, acknowledged=True)
                self.refresh()
                if self._store.hosts.get(name) is None:
                    return
                why = self.why_unsure(name) or "the provider still lists it"
                is_hopeless = self.absences.get(name) in ("other-account", "untagged-twin")
            except ProviderError as error:
                why, is_hopeless = str(error), type(error) is Refused
            if is_hopeless or time.monotonic() > deadline:
                raise FleetError(f"its release is not confirmed: {why}")
            time.sleep(POLL_SECONDS / 4 if accepted else POLL_SECONDS)
