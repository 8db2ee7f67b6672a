"""`fleet offers`: what the marketplaces have that can run a job."""

import math
from dataclasses import dataclass

from fleet import config
from fleet.environment import MARKETS
from fleet.errors import BadInput
from fleet.market import Offer
from fleet.ops import accounts, models, shopping
from fleet.plan.offers import Market, screen
from fleet.plan.placing import Job
from fleet.settings import Settings
from fleet.store.fleets import Store


@dataclass(frozen=True)
class Found:
    offers: list[Offer]
    """Cheapest first."""
    market: Market
    notes: list[str]


def browse(store: Store, options: config.Options, for_fleet: bool) -> Found:
    # A fleet's --gpus and --max-price are for the whole of it, and here they are for one offer.
    stored = store.fleet().settings.but(gpus=None, max_price=None) if for_fleet else Settings()
    settings = config.apply(options, stored)
    if "provider" in options and set(settings.provider) & {"local", "ssh"}:
        raise BadInput(f"--provider: only marketplaces have offers; they are {', '.join(MARKETS)}")
    names = set(settings.named_markets)
    if not names or "any" in settings.provider:
        names |= set(accounts.configured())
    listed, _, notes = shopping.ask(sorted(names or MARKETS), None)  # prices can be seen without an account
    job = Job(settings, models.resolve(settings.model) if settings.model else None)
    market = screen(listed, job, [], shopping.bad_machines(store, settings), 0)
    most, least = settings.max_price or math.inf, settings.gpus or 1
    fitting = [offer for offer in market.usable if offer.usd_per_hour <= most and offer.gpus >= least]
    return Found(sorted(fitting, key=lambda offer: (offer.usd_per_hour, -offer.gpus)), market, notes)
