"""`fleet sweep`: rentals that carry fleet's tags and that no ledger entry stands for."""

import contextlib
import time
from collections.abc import Sequence
from typing import Literal

from filelock import Timeout

from fleet.errors import BadInput, FleetError, ProviderError
from fleet.market import Listing
from fleet.ops import accounts, converge, rentals
from fleet.ops.parallel import Report, on_each
from fleet.providers import PROVIDERS
from fleet.store.fleets import Store, every_store
from fleet_node.contract.value import Value

_ASK_SECONDS = 180


class Stray(Value):
    provider: str
    id: str
    fleet_id: str
    fleet: str | None
    """None if this ledger does not know the fleet."""
    usd_per_hour: float | None
    state: Literal["orphan", "unknown-fleet", "released", "unconfirmed"]
    problem: str | None = None


class Sweep(Value):
    rentals: list[Stray]
    problems: dict[str, str]
    """By the provider that could not be asked."""

    @property
    def orphans(self) -> list[Stray]:
        return [stray for stray in self.rentals if stray.state == "orphan"]


def find(only: str | None, disowned: Sequence[str]) -> Sweep:
    """The rentals of the fleets in `disowned`, which this ledger must not know, count as orphans."""
    names = accounts.configured()
    if not names:
        raise BadInput(f"there is no account to sweep: run `fleet login` with one of {', '.join(PROVIDERS)}")
    answers = dict(zip(names, on_each(names, lambda name: accounts.connect(name).rentals(), _ASK_SECONDS), strict=True))
    # An intent is stored before its rental exists, so a ledger that is read after the listings has every live one.
    stores = {store.fleet().id: store for store in every_store()}
    strays = [
        stray
        for name, listings in answers.items()
        for listing in ([] if isinstance(listings, FleetError) else listings)
        if (stray := _stray(name, listing, stores, disowned))
    ]
    problems = {name: str(answer) for name, answer in answers.items() if isinstance(answer, FleetError)}
    for id in disowned:
        if id in stores:
            raise BadInput(f"--release {id} is this machine's fleet {stores[id].name}; `fleet down` saves it first")
        if not problems and all(stray.fleet_id != id for stray in strays):
            raise BadInput(f"--release {id!r}: no rental carries that fleet id; `fleet sweep` lists those that exist")
    wanted = Store(only).fleet().name if only else None
    return Sweep(rentals=[one for one in strays if wanted in (None, one.fleet) or not one.fleet], problems=problems)


def _stray(provider: str, listing: Listing, stores: dict[str, Store], disowned: Sequence[str]) -> Stray | None:
    if not (listing.fleet_id and listing.intent):
        return None
    store = stores.get(listing.fleet_id)
    if store and any(one.intent == listing.intent and one.id in (None, listing.id) for one in store.rentals()):
        return None
    return Stray(
        provider=provider,
        id=listing.id,
        fleet_id=listing.fleet_id,
        fleet=store.name if store else None,
        usd_per_hour=listing.usd_per_hour,
        state="orphan" if store or listing.fleet_id in disowned else "unknown-fleet",
    )


def release(sweep: Sweep) -> Sweep:
    names = sorted({stray.provider for stray in sweep.orphans})
    ids = {name: [stray.id for stray in sweep.orphans if stray.provider == name] for name in names}
    outcomes = on_each(names, lambda name: _release(name, ids[name]), rentals.RELEASE_SECONDS + _ASK_SECONDS)
    left = {
        name: dict.fromkeys(ids[name], str(outcome)) if isinstance(outcome, FleetError) else outcome
        for name, outcome in zip(names, outcomes, strict=True)
    }

    def settled(stray: Stray) -> Stray:
        problem = left[stray.provider].get(stray.id)
        return stray.but(state="unconfirmed" if problem else "released", problem=problem)

    return sweep.but(rentals=[settled(stray) if stray.state == "orphan" else stray for stray in sweep.rentals])


def finish_releases(only: str | None, report: Report) -> dict[str, str]:
    """Of rentals that a `down` or a limit has dismissed, where nothing else is at work. Returns those that stay."""
    problems: dict[str, str] = {}
    for store in every_store(only):
        if any(host.rental and host.leaving for host in store.hosts.all()):
            with contextlib.suppress(Timeout), converge.lock(store).acquire(blocking=False):
                converge.Converge(store, report).shrink()
            left = [host for host in store.hosts.all() if host.rental and host.leaving]
            problems |= {f"{host.name} of fleet {store.name}": host.problem or "it is being released" for host in left}
    return problems


def _release(name: str, ids: Sequence[str]) -> dict[str, str]:
    """Returns why each that may still be billing is not confirmed gone."""
    provider, refusals, deadline = accounts.connect(name), {}, time.monotonic() + rentals.RELEASE_SECONDS
    for id in ids:
        try:
            provider.release(id)
        except ProviderError as error:
            refusals[id] = str(error)
    while True:
        listed = {listing.id for listing in provider.rentals()}
        ids = [id for id in ids if id in listed or not provider.is_gone(id)]
        if set(ids) <= set(refusals) or time.monotonic() > deadline:
            return {id: refusals.get(id, "the provider still lists it") for id in ids}
        time.sleep(rentals.POLL_SECONDS)
