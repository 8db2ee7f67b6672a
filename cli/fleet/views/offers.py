"""Offers, as `fleet offers` lists them and as a plan shows them."""

from collections.abc import Sequence
from typing import Any

from rich.table import Table

from fleet import units
from fleet.market import Offer
from fleet.plan.offers import Market
from fleet.views.terminal import err, out, say, table

_KEYS = {"provider", "id", "gpu_model", "gpus", "vram_mib", "disk_gb", "reliability", "down_mbps", "place"}
_KEYS |= {"min_minutes", "usd_per_gb_in", "usd_per_gb_out"}
_ROWS = 25


def as_json(offer: Offer) -> dict[str, Any]:
    return offer.model_dump(include=_KEYS) | {"usd_per_hour": offer.usd_per_hour}


def short_name(gpu_model: str) -> str:
    return gpu_model.removeprefix("NVIDIA ").removeprefix("GeForce ")


def as_table(offers: Sequence[Offer]) -> Table:
    rows = [
        (
            offer.provider,
            offer.id if offer.machine else offer.place,
            f"{offer.gpus} x {short_name(offer.gpu_model)}",
            f"{offer.vram_mib / 1024:.0f} GiB",
            f"{offer.disk_gb} GB",
            offer.reliability and f"{offer.reliability:.0%}",
            f"${offer.usd_per_hour:.3f}",
            f"${offer.usd_per_hour / offer.gpus:.3f}",
        )
        for offer in offers
    ]
    return table(["Provider", "Offer", "GPUs", ">VRAM", ">Disk", ">Record", ">An hour", ">A card"], rows)


def show(offers: Sequence[Offer], market: Market) -> None:
    out.print(as_table(offers[:_ROWS])) if offers else say("No offer fits.")
    if len(offers) > _ROWS:
        say(f"These are the cheapest {_ROWS} of {units.count(len(offers), 'offer')}; --json lists all.", "dim", err)
    if market.reasons:
        say(f"Passed over: {market.reasons}.", "dim", err)
