"""`fleet cost`: what has been spent, what it bought, and how long the balances will last."""

import time
from collections.abc import Sequence
from datetime import date
from typing import Literal

from fleet.errors import FleetError
from fleet.market import Rental
from fleet.ops import accounts
from fleet.ops.parallel import on_each
from fleet.plan import spending
from fleet.store.fleets import Store, every_store
from fleet_node.contract.value import Value

_ASK_SECONDS = 15


class Spend(Value):
    usd_spent: float
    usd_per_hour: float
    tokens: int | None
    usd_per_million_tokens: float | None


class HostCost(Spend):
    name: str | None
    provider: str
    rental_id: str | None
    gpu_model: str
    gpus: int
    started_at: float
    ended_at: float | None
    hours: float
    source: Literal["provider", "estimate"]


class FleetCost(Spend):
    name: str
    hosts: list[HostCost]


class Day(Value):
    day: date
    usd_spent: float


class Account(Value):
    provider: str
    balance_usd: float | None = None
    usd_per_hour: float | None = None
    """Of all fleets."""
    hours_left: float | None = None
    problem: str | None = None


class CostReport(Spend):
    fleets: list[FleetCost]
    days: list[Day]
    accounts: list[Account]


def cost(only: str | None) -> CostReport:
    now, stores = time.time(), every_store(only)
    held = {store.fleet().name: _every_rental(store) for store in stores}
    everything = [rental for rentals in held.values() for rental in rentals]
    names = sorted({*accounts.configured(), *(one.offer.provider for one in everything if not one.ended_at)})
    return CostReport(
        **dict(_spend(everything, now)),
        fleets=[
            FleetCost(**dict(_spend(rentals, now)), name=name, hosts=[_host(rental, now) for rental in rentals])
            for name, rentals in held.items()
        ],
        days=[Day(day=day, usd_spent=round(usd, 6)) for day, usd in spending.by_day(everything, now).items()],
        accounts=[
            Account(provider=name, problem=str(found)) if isinstance(found, FleetError) else found
            for name, found in zip(names, on_each(names, _account, _ASK_SECONDS), strict=True)
        ],
    )


def _every_rental(store: Store) -> list[Rental]:
    with store.transaction():
        live = [host.rental.but(host=host.name) for host in store.hosts.all() if host.rental]
        return sorted([*store.ended_rentals.all(), *live], key=lambda rental: rental.created_at)


def _spend(rentals: Sequence[Rental], now: float) -> Spend:
    usd = sum(rental.usd_spent(now) for rental in rentals)
    tokens = sum(work.tokens for rental in rentals for work in rental.work.values())
    return Spend(
        usd_spent=round(usd, 6),
        usd_per_hour=round(sum(rental.usd_per_hour for rental in rentals if not rental.ended_at), 6),
        tokens=tokens or None,
        usd_per_million_tokens=round(usd / tokens * 1e6, 6) if tokens else None,
    )


def _host(rental: Rental, now: float) -> HostCost:
    return HostCost(
        **dict(_spend([rental], now)),
        **rental.offer.model_dump(include={"provider", "gpu_model", "gpus"}),
        name=rental.host,
        rental_id=rental.id,
        started_at=rental.created_at,
        ended_at=rental.ended_at,
        hours=round(((rental.ended_at or now) - rental.created_at) / 3600, 4),
        source="estimate" if rental.charged_usd is None else "provider",
    )


def _account(name: str) -> Account:
    provider = accounts.connect(name)
    balance, price = provider.balance_usd(), round(accounts.usd_per_hour(name, provider), 6)
    hours = round(max(0, balance) / price, 2) if price else None
    return Account(provider=name, balance_usd=balance, usd_per_hour=price, hours_left=hours)
