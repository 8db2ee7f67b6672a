"""Which offers can run the job, and the cheapest set of them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fleet import units
from fleet.model import Card, Node, Offer
from fleet.plan import hardware, sizing
from fleet.plan.placing import Assignment, DoesNotFit, Job, cards_in_use

_DRIVER_RESERVE_MIB = 600  # an idle card shows about this much less free than its total
_RAM_MIB_A_NODE = 3 * 1024
SYSTEM_DISK_GB = 20
_DISK_MARGIN = 1.15


@dataclass(frozen=True)
class Market:
    usable: list[Offer]
    """Each with the disk that it needs."""
    screened_out: Counter[str]
    misfit: str | None
    """Why the model does not fit the largest card that was too small."""

    def why_not(self, gpus: int) -> str:
        found = sum(offer.gpus for offer in self.usable)
        reasons = [f"{units.count(number, 'offer')} {reason}" for reason, number in self.screened_out.most_common()]
        passed_over = [f"passed over: {', '.join(reasons)}"] if reasons else []
        summary = f"{units.count(gpus, 'GPU')} must be rented, and the market has {found} that can run this"
        return "; ".join(filter(None, [summary, *passed_over, self.misfit]))


def expected_cards(offer: Offer) -> list[Card]:
    capability = hardware.capability_by_name(offer.gpu_model)
    free = offer.vram_mib - _DRIVER_RESERVE_MIB
    return [
        Card(
            uuid=str(i), index=i, model=offer.gpu_model, total_mib=offer.vram_mib, free_mib=free, capability=capability
        )
        for i in range(offer.gpus)
    ]


def expected_nodes(offer: Offer, job: Job, here: Sequence[Node], idle: Sequence[Node]) -> list[Assignment]:
    slots = job.slots(list(cards_in_use(here).values()) or expected_cards(offer), 0, offer.ram_mib)
    return job.assign(slots, here, idle, model_disk_mib(offer.disk_gb))


def model_disk_mib(disk_gb: int) -> int:
    return int((disk_gb - SYSTEM_DISK_GB) * 1024 / _DISK_MARGIN)


def screen(offers: Sequence[Offer], job: Job, waiting: Sequence[Node]) -> Market:
    """`waiting` are identities without a host. Their runs are fixed, so an offer has to fit them."""
    usable: list[Offer] = []
    reasons: Counter[str] = Counter()
    misfit = None
    for offer in sorted(offers, key=lambda offer: offer.vram_mib):
        try:
            outcome = _sized(offer, job, waiting)
        except DoesNotFit as error:
            outcome, misfit = "with too little memory for the model", str(error)
        if isinstance(outcome, Offer):
            usable.append(outcome)
        else:
            reasons[outcome] += 1
    return Market(usable, reasons, misfit)


def _sized(offer: Offer, job: Job, waiting: Sequence[Node]) -> Offer | str:
    slots = job.slots(expected_cards(offer), 0, offer.ram_mib)
    if not hardware.is_asked_for(offer.gpu_model, offer.vram_mib, job.settings):
        return "ruled out by --gpu or --min-vram"
    if not hardware.torch_builds(hardware.driver_of_cuda(offer.cuda_major), expected_cards(offer)):
        return "with a card or driver too old for torch"
    if offer.ram_mib < _RAM_MIB_A_NODE * len(slots):
        return "with too little RAM"
    shapes = [job.new_run(slots[0], model_disk_mib(offer.free_disk_gb)).shape]
    for node in (node for node in waiting if job.continuable(node, slots[0])):
        if (resumed := job.resumption(node, slots[0])) is None:
            return "too small for a run that waits to resume (--fresh starts anew)"
        shapes.append(resumed.shape)
    disk_gb = SYSTEM_DISK_GB + math.ceil(sum(map(sizing.download_mib, set(shapes))) * _DISK_MARGIN / 1024)
    return offer.but(disk_gb=disk_gb) if disk_gb <= offer.free_disk_gb else "with too little disk"


def cheapest(offers: Sequence[Offer], gpus: int) -> list[Offer] | None:
    """The set with at least `gpus` cards at the lowest hourly price; None if there are not that many."""
    best: dict[int, tuple[float, tuple[Offer, ...]]] = {0: (0.0, ())}
    for offer in offers:
        price = offer.usd_per_hour
        for cards, (total, chosen) in list(best.items()):
            reached = min(gpus, cards + offer.gpus)
            if reached not in best or total + price < best[reached][0]:
                best[reached] = (total + price, (*chosen, offer))
    return list(best[gpus][1]) if gpus in best else None
