"""Whether a fresh rental is what its offer promised. Each node then runs a kernel on its card."""

import re

from fleet import units
from fleet.market import Offer
from fleet.model import Card, Facts

_LEAST_OF_PROMISED_VRAM = 0.9  # with ECC on, a card shows 94% of what it is sold as
_LEAST_FREE = 0.75


def broken_promise(offer: Offer, facts: Facts) -> str | None:
    if len(facts.cards) < offer.gpus:
        return facts.gpu_error or f"it shows {len(facts.cards)} of its {units.count(offer.gpus, 'GPU')}"
    return next(filter(None, (_card_fault(offer, card) for card in facts.cards)), None)


def _card_fault(offer: Offer, card: Card) -> str | None:
    # Providers shorten names, but they keep the number: "RTX 4070S Ti", "H100 SXM".
    promised, total, free = re.findall(r"\d+", offer.gpu_model)[:1], card.total_mib or 0, card.free_mib or 0
    if not set(promised) <= set(re.findall(r"\d+", card.model)):
        return f"GPU {card.index} is {card.model}, and {offer.gpu_model} was promised"
    if total < _LEAST_OF_PROMISED_VRAM * offer.vram_mib:
        return f"GPU {card.index} has {units.gib(total)}, and {units.gib(offer.vram_mib)} was promised"
    if free < _LEAST_FREE * total:
        return f"something else holds {units.gib(total - free)} of GPU {card.index}"
    return None
