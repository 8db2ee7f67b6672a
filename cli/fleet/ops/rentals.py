"""Keeps the ledger true to the providers: the only code that rents, releases or strikes off a fleet's rental."""

import functools
import math
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Sequence

from fleet.errors import Cancelled, FleetError, ProviderError, RateLimited, Refused, Stillborn
from fleet.market import Listing, Offer, Order, Rental
from fleet.model import Host
from fleet.ops import accounts, rejection
from fleet.ops.parallel import Report, in_background
from fleet.plan import money
from fleet.providers.provider import Provider
from fleet.store.fleets import Store, unused_name
from fleet_node.contract.files import write_atomically

POLL_SECONDS = 2.0
RELEASE_SECONDS = 90.0
_LOOK_OUT_SECONDS = 24 * 3600
_WHY_UNSURE: dict[money.Absence, str] = {
    "too-soon": "the provider does not list it yet, so it may still appear",
    "untagged-twin": "an untagged rental on the same machine may be it; look in the provider's console",
    "other-account": "it was rented with another API key; use that key, or check the console and use `down --forget`",
}


class Rentals:
    """Safe to use from several threads, which then share each listing. One provider's trouble holds up no other."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._providers: dict[str, Provider] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._asked: dict[str, tuple[float, FleetError | None]] = {}
        self._names = {host.name for host in store.hosts.all()}
        self._being_ordered: str | None = None
        self.absences: dict[str, money.Absence] = {}
        """Hosts that the last listing lacked, but that cannot be counted as gone."""

    def provider(self, name: str) -> Provider:
        if name not in self._providers:
            self._providers[name] = accounts.connect(name)
        return self._providers[name]

    def refresh_all(self) -> list[BaseException]:
        """Returns what went wrong where something is rented."""
        store, since = self._store, time.time() - _LOOK_OUT_SECONDS
        in_use = {rental.offer.provider for rental in store.rentals()}
        unseen = [one for one in store.ended_rentals.all() if not one.acknowledged and one.created_at > since]
        names = sorted(in_use | {one.offer.provider for one in unseen})
        asking = {name: in_background(functools.partial(self.refresh, name)) for name in names}
        return [error for name, future in asking.items() if (error := future.exception()) and name in in_use]

    def refresh(self, name: str) -> None:
        with self._locks[name]:
            at, failure = self._asked.get(name, (-math.inf, None))
            if time.monotonic() - at >= POLL_SECONDS:
                failure = None
                try:
                    self._read_listings(name)
                except FleetError as error:
                    failure = error
                self._asked[name] = time.monotonic(), failure
                self._store.note_provider_problem(name, str(failure) if failure else self._wrong_key(name))
            if failure:
                raise failure

    def _wrong_key(self, name: str) -> str | None:
        hosts = [host.name for host in self._store.hosts.all() if host.provider == name]
        unseen = [host for host in hosts if self.absences.get(host) == "other-account"]
        return f"no limit can end {unseen[0]}: {self.why_unsure(unseen[0])}" if unseen else None

    def _read_listings(self, name: str) -> None:
        store, provider = self._store, self.provider(name)
        being_ordered = self._being_ordered
        hosts, fleet_id, asked_at = store.hosts.all(), store.fleet().id, time.time()
        ended = [rental for rental in store.ended_rentals.all() if rental.offer.provider == name]
        listings = provider.rentals()
        for host, rental in ((host, host.rental) for host in hosts if host.rental and host.provider == name):
            if listing := money.find_listing(rental, fleet_id, listings):
                self.absences.pop(host.name, None)
                self._note_listed(rental, listing, provider.account, asked_at)
            elif (absence := money.read_absence(rental, listings, provider.account, asked_at)) != "gone":
                self.absences[host.name] = absence
            elif rental.intent == being_ordered:  # this machine slept in the middle of the call
                self.absences[host.name] = "too-soon"
            elif rental.id is None or provider.is_gone(rental.id):
                self.absences.pop(host.name, None)
                self._strike_off(rental, asked_at)
        for rental in ended:
            if listing := money.find_listing(rental, fleet_id, listings):
                self._take_back(rental.but(id=listing.id, account=provider.account))

    def _note_listed(self, rental: Rental, listing: Listing, account: str, at: float) -> None:
        store = self._store
        with store.transaction():
            if not (host := store.host_of(rental)) or not host.rental:
                return
            if listing.private_key and listing.private_key.get_secret_value().strip():
                key = "\n".join([*listing.private_key.get_secret_value().strip().splitlines(), ""]).encode()
                if not (path := store.paths.rental_key(rental.intent)).exists() or path.read_bytes() != key:
                    write_atomically(path, key)
            now = host.rental.but(id=listing.id, acknowledged=True, account=account, progress=listing.progress)
            now = now.but(trouble=listing.trouble, listed_usd_per_hour=listing.usd_per_hour or now.listed_usd_per_hour)
            if listing.charged_usd not in (None, now.charged_usd):  # a figure that stands still is not a current one
                now = now.but(charged_usd=listing.charged_usd, charged_at=at)
            changed = host.but(rental=now, address=listing.address or host.address, door=listing.door or host.door)
            if changed != host:
                store.hosts.put(changed)

    def _strike_off(self, rental: Rental, at: float) -> None:
        store = self._store
        with store.transaction():
            if not (host := store.host_of(rental)):
                return
            if host.has_trained and not host.leaving:
                rejection.give_up(store, host, "is gone at the provider", is_machines_fault=False)
            elif not host.leaving:
                what = "the provider dropped it" if rental.id else "the provider never made it"
                rejection.reject(store, host, what, "machine" if rental.id else "chance")
            store.end_rental(host.name, at)

    def _take_back(self, rental: Rental) -> None:
        """It was struck off, and it is listed after all. Its identities may have moved on, so it cannot stay."""
        store = self._store
        with store.transaction():
            if store.ended_rentals.get(rental.intent):
                store.ended_rentals.delete(rental.intent)
                host = self._new_host(rental.but(ended_at=None, acknowledged=True))
                store.hosts.put(host.but(leaving=True, save_until=0.0))
                store.add_notice(f"rental {rental.id} turned up after it was counted as gone, so fleet releases it")

    def _new_host(self, rental: Rental) -> Host:
        """In a transaction."""
        self._names |= {host.name for host in self._store.hosts.all()}
        self._names.add(name := unused_name(rental.offer.provider, self._names))
        return Host(name=name, provider=rental.offer.provider, rental=rental)

    def why_unsure(self, name: str) -> str | None:
        return _WHY_UNSURE.get(self.absences.get(name, "gone"))

    def is_confirmed(self, more: Sequence[Offer]) -> bool:
        total = self._store.usd_per_hour() + sum(offer.usd_per_hour for offer in more)
        return total <= self._store.fleet().confirmed_usd_per_hour + 1e-6

    def rent(self, offer: Offer, report: Report) -> None:
        """Returns if it is rented, or may be."""
        store, provider = self._store, self.provider(offer.provider)
        provider.check_image(image := store.fleet().settings.rental_image)
        rental = Rental(intent=secrets.token_hex(8), offer=offer, account=provider.account, created_at=time.time())
        with store.transaction():
            fleet = store.fleet()
            if not fleet.active:
                raise Cancelled("the fleet was brought down meanwhile")
            if fleet.renting_halted:
                raise FleetError(f"nothing more was rented, because {fleet.renting_halted}")
            if not self.is_confirmed([offer]) or sum(one.offer.gpus for one in store.rentals()) >= fleet.rented_gpus:
                raise FleetError("nothing more was rented, because that would go past the confirmed plan")
            store.hosts.put(host := self._new_host(rental).but(ssh_key=fleet.settings.ssh_key))
        report(host.name, f"renting {offer.gpus} x {offer.gpu_model}")
        order = Order(offer=offer, image=image, fleet_id=fleet.id, intent=rental.intent, public_key=fleet.public_key)
        self._being_ordered = rental.intent
        try:
            id = provider.rent(order)
        except Refused as error:
            store.remove_host(host.name)
            report(host.name, f"not rented: {error}")
            raise
        except Stillborn as error:
            with store.transaction():
                store.change_rental(rental, id=error.id)
                rejection.reject(store, host, str(error), "machine")
        except ProviderError as error:  # it counts as rented until listings settle it
            report(host.name, f"{error}; watching for the rental")
        else:
            store.change_rental(rental, id=id)
        finally:
            self._being_ordered = None

    def release(self, rental: Rental) -> None:
        """Returns once the provider has confirmed that the rental is gone."""
        store, name = self._store, rental.offer.provider
        deadline, accepted = time.monotonic() + RELEASE_SECONDS, False
        while (host := store.host_of(rental)) and host.rental:
            refusal = None
            try:
                if host.rental.id and not accepted and (accepted := self.provider(name).release(host.rental.id)):
                    store.change_rental(rental, acknowledged=True)
            except ProviderError as error:  # it may be gone all the same, which the listing will show
                refusal = error
            try:
                self.refresh(name)
            except ProviderError as error:
                refusal = refusal or error
            if store.host_of(rental) is None:
                return
            is_refused = isinstance(refusal, Refused) and not isinstance(refusal, RateLimited)
            is_hopeless = is_refused or self.absences.get(host.name) in ("other-account", "untagged-twin")
            if is_hopeless or time.monotonic() > deadline:
                why = refusal or self.why_unsure(host.name) or "the provider still lists it"
                raise FleetError(f"its release is not confirmed: {why}")
            time.sleep(POLL_SECONDS / 4 if accepted else POLL_SECONDS)
