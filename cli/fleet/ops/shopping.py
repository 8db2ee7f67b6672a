"""Asks the marketplaces what they have, and chooses what the accounts can pay for."""

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fleet import units
from fleet.errors import BadInput, FleetError
from fleet.market import Offer
from fleet.model import Fleet, Host, Node
from fleet.ops import accounts
from fleet.ops.parallel import on_each
from fleet.plan import cheapest, money, offers
from fleet.plan.placing import Job
from fleet.providers import PROVIDERS
from fleet.settings import Settings
from fleet.store.fleets import Store

_ASK_SECONDS = 180


@dataclass(frozen=True)
class Choice:
    offers: list[Offer]
    hours: float
    """How long the run is expected to last."""
    notes: list[str]
    unfunded: str | None
    """Why the accounts cannot pay for it, nor for any other."""


def markets_to_rent_from(settings: Settings) -> list[str]:
    """Raises if one that was named has no key."""
    for name in settings.named_markets:
        accounts.connect(name)
    if "any" not in settings.provider:
        return settings.named_markets
    if found := accounts.configured():
        return found
    raise BadInput(f"--provider any needs an account: run `fleet login` with one of {', '.join(PROVIDERS)}")


def ask(names: Sequence[str], to_rent: Settings | None) -> tuple[list[Offer], dict[str, float], list[str]]:
    """The offers, the balances if something is to be rented, and what went wrong. Raises if no provider answers."""

    def ask_one(name: str) -> tuple[float, list[Offer]]:
        provider, balance = PROVIDERS[name](*accounts.find_key(name)), 0.0
        if to_rent:
            balance = provider.balance_usd()
            provider.check_image(to_rent.rental_image)
        return balance, provider.offers()

    answers = dict(zip(names, on_each(names, ask_one, _ASK_SECONDS), strict=True))
    failures = {name: answer for name, answer in answers.items() if isinstance(answer, FleetError)}
    if len(failures) == len(names):
        raise failures[names[0]] if len(names) == 1 else FleetError("\n".join(map(str, failures.values())))
    found = {name: answer for name, answer in answers.items() if not isinstance(answer, FleetError)}
    listed = {(name, offer.id): offer for name, (_, some) in found.items() for offer in some}
    notes = [f"{name} is left out: {error}" for name, error in failures.items()]
    return list(listed.values()), {name: balance for name, (balance, _) in found.items()}, notes


def bad_machines(store: Store, settings: Settings) -> set[str]:
    since = time.time() - money.BAD_MACHINE_SECONDS
    return {bad.name for bad in store.bad_machines.all() if bad.at > since and bad.image == settings.rental_image}


def choose(
    store: Store,
    fleet: Fleet,
    beside: Sequence[Host],
    gpus: int,
    waiting: Sequence[Node],
    most_usd_per_hour: float,
    taken: Collection[tuple[str, str]] = (),
) -> Choice:
    """The cheapest offers with that many more cards. The cap only steers: the caller checks the price."""
    now, rentals = time.time(), store.rentals()
    spent, held_price = store.usd_spent(now) if fleet.active else 0, store.usd_per_hour()

    def hours_at(usd_per_hour: float) -> float:
        left = money.seconds_left(fleet, held_price + usd_per_hour, spent, now)
        return max(60, money.DEFAULT_LIMIT_SECONDS if left == math.inf else left) / 3600

    listed, balances, notes = ask(markets_to_rent_from(fleet.settings), fleet.settings)
    gone = {*taken, *((one.offer.provider, one.offer.id) for one in rentals if one.offer.machine)}
    left = [offer for offer in listed if (offer.provider, offer.id) not in gone]
    market = offers.screen(left, Job.of(fleet), waiting, bad_machines(store, fleet.settings), min(24, hours_at(0)))

    usable, first = market.usable, None
    while chosen := cheapest.best_value(usable, gpus, hours_at, most_usd_per_hour):
        doors = [host.has_door for host in beside] + [offer.has_door for offer in chosen]
        if len(doors) > 1 and not any(doors):
            hours = hours_at(sum(offer.usd_per_hour for offer in chosen))
            dearer = cheapest.with_a_door(usable, chosen, gpus, hours, most_usd_per_hour)
            if dearer is not chosen and not _short_of_money(dearer, balances):
                more = sum(offer.usd_per_hour for offer in dearer) - sum(offer.usd_per_hour for offer in chosen)
                notes = [*notes, f"one rental has an open port, for {units.usd(max(0, more))} an hour more"]
                chosen = dearer
        hours, short = hours_at(sum(offer.usd_per_hour for offer in chosen)), _short_of_money(chosen, balances)
        if not short:
            return Choice(chosen, hours, notes, None)
        first = first or Choice(chosen, hours, list(notes), "; ".join(short.values()))
        notes += [f"{name} is left out: {why}" for name, why in short.items()]
        usable = [offer for offer in usable if offer.provider not in short]
    if first:
        return first
    raise FleetError("\n".join([market.why_not(gpus, cheapest.most_cards(market.usable)), *notes]))


def _short_of_money(chosen: Sequence[Offer], balances: dict[str, float]) -> dict[str, str]:
    short = {}
    for name in dict.fromkeys(offer.provider for offer in chosen):
        held = accounts.usd_per_hour(name, accounts.connect(name))
        needed = money.balance_to_rent([offer for offer in chosen if offer.provider == name], held)
        if balances[name] < needed:
            short[name] = f"the {name} balance is {units.usd(balances[name])}; top it up to {units.usd(needed + 0.005)}"
    return short
