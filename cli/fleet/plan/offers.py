"""Which offers can run the job, and what each would use of its disk and link."""

import functools
import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fleet import units
from fleet.market import Offer
from fleet.model import Card, Node, Slot
from fleet.plan import backups, copies, hardware, sizing
from fleet.plan.copies import Berth
from fleet.plan.placing import RAM_MIB_A_NODE, Assignment, DoesNotFit, Job, cards_in_use
from fleet_node.contract.footprint import Shape

_DRIVER_RESERVE_MIB = 600  # an idle card shows about this much less free than its total
SYSTEM_DISK_GB = 20
_DISK_MARGIN = 1.15
_AMPLE_DISK_GB = 10_000
_PACKAGES_DOWNLOAD_GB = 4
_LEAST_RELIABILITY = 0.9
_LONGEST_DOWNLOAD_SECONDS = 30 * 60
_MISFIT = "with too little memory for the model"


@dataclass(frozen=True)
class Market:
    usable: list[Offer]
    """Each with the disk and traffic that it needs."""
    passed_over: list[tuple[Offer, str]]
    misfit: str | None
    """Why the model does not fit the largest card that was too small."""

    @property
    def reasons(self) -> str:
        counted = Counter(reason for _, reason in self.passed_over).most_common()
        return ", ".join(f"{units.count(number, 'offer')} {reason}" for reason, number in counted)

    def why_not(self, gpus: int, found: int) -> str:
        summary = f"{units.count(gpus, 'GPU')} must be rented, and the market has {found} that can run this"
        return "; ".join(filter(None, [summary, self.reasons and f"passed over: {self.reasons}", self.misfit]))


@functools.lru_cache(maxsize=4096)
def _idle_card(model: str, vram_mib: int, capability: float | None, index: int = 0) -> Card:
    return Card(
        uuid=str(index),
        index=index,
        model=model,
        total_mib=vram_mib,
        free_mib=vram_mib - _DRIVER_RESERVE_MIB,
        capability=capability or hardware.capability_by_name(model),
    )


def _expected_cards(offer: Offer, here: Sequence[Node]) -> list[Card]:
    promised = [_idle_card(offer.gpu_model, offer.vram_mib, offer.capability, i) for i in range(offer.gpus)]
    return list(cards_in_use(here).values()) or promised


def expected_copies(offer: Offer, job: Job, here: Sequence[Node], idle: Sequence[Node]) -> list[Berth]:
    cards = _expected_cards(offer, here)
    if fault := next(filter(None, (copies.card_fault(job.settings, card) for card in cards)), None):
        raise DoesNotFit(fault)
    return copies.assign(job.settings, copies.slots(job.settings, cards, 0), here, idle)


def expected_nodes(offer: Offer, job: Job, here: Sequence[Node], idle: Sequence[Node]) -> list[Assignment]:
    slots = job.slots(_expected_cards(offer, here), 0, offer.ram_mib)
    assignments = job.assign(slots, here, idle, _model_disk_mib(offer.disk_gb))
    needed = sum(map(sizing.download_mib, {one.shape for one in assignments if not one.resumes}))
    if needed > (free := offer.disk_gb * 1024 - hardware.PACKAGES_MIB) > 0:
        raise DoesNotFit(f"the model needs {units.gib(needed)} of disk, and it was rented with {units.gib(free)} spare")
    return assignments


def _model_disk_mib(disk_gb: int) -> int:
    return int((disk_gb - SYSTEM_DISK_GB) * 1024 / _DISK_MARGIN)


@dataclass(frozen=True)
class _Needs:
    models_gb: float
    backup_gb_per_hour: float

    @property
    def disk_gb(self) -> int:
        return SYSTEM_DISK_GB + math.ceil(self.models_gb * _DISK_MARGIN)


class _Screen:
    def __init__(self, job: Job, waiting: Sequence[Node], bad: Collection[str], hours: float) -> None:
        self._job, self._waiting, self._bad, self._hours = job, waiting, bad, hours
        # Sizing is slow, and a market of thousands has few kinds of card.
        self._needs = functools.cache(self._work_out_needs)
        self._card_fault = functools.cache(self._find_card_fault)
        self._slots = functools.cache(lambda card, ram_mib: job.slots([card], 0, ram_mib))
        self.misfit: tuple[int, str] | None = None

    def sized(self, offer: Offer) -> Offer | str:
        """The offer with what it would use, or why it cannot be used."""
        card = _idle_card(offer.gpu_model, offer.vram_mib, offer.capability)
        settings = self._job.settings
        slots = self._slots(card, offer.ram_mib // offer.gpus)
        nodes, copy_count = offer.gpus * len(slots), offer.gpus * copies.on_card(settings, card)
        if fault := self._card_fault(card, offer.cuda_major) or self._machine_fault(offer, nodes + copy_count):
            return fault
        if copy_count > 1 and settings.workload and settings.workload.outside_paths:
            return "with room for several copies, which would share a path"
        own_gb = math.ceil(copy_count * settings.workload.disk / 1024) if settings.workload else 0
        needs: _Needs | str = _Needs(0, 0)
        for slot in slots[:1]:
            needs = self._needs(slot, _AMPLE_DISK_GB)
            if isinstance(needs, _Needs) and needs.disk_gb + own_gb > offer.free_disk_gb:  # a smaller model may fit
                needs = self._needs(slot, offer.free_disk_gb - own_gb)
        if isinstance(needs, str):
            return needs
        disk_gb, download_gb = max(needs.disk_gb + own_gb, offer.min_disk_gb), _PACKAGES_DOWNLOAD_GB + needs.models_gb
        if disk_gb > offer.free_disk_gb:
            return "with too little disk"
        if offer.down_mbps and download_gb * 8 * 1024 / offer.down_mbps > _LONGEST_DOWNLOAD_SECONDS:
            return "with a link too slow for the download"
        offer = offer if settings.trains else offer.but(has_door=False)
        return offer.but(disk_gb=disk_gb, download_gb=download_gb, upload_gb_per_hour=nodes * needs.backup_gb_per_hour)

    def _find_card_fault(self, card: Card, cuda_major: int) -> str | None:
        if not hardware.is_asked_for(card.model, card.total_mib or 0, self._job.settings):
            return "ruled out by --gpu or --min-vram"
        if copies.card_fault(self._job.settings, card):
            return "with too little memory for the workload"
        if self._job.settings.trains and not hardware.torch_builds(hardware.driver_of_cuda(cuda_major), [card]):
            return "with a card or driver too old for torch"
        return None

    def _machine_fault(self, offer: Offer, nodes: int) -> str | None:
        if offer.machine_key in self._bad:
            return "on a machine that failed here within a week"
        if offer.reliability is not None and offer.reliability < _LEAST_RELIABILITY:
            return "with a poor record"
        if offer.lasts_hours is not None and offer.lasts_hours < self._hours:
            return "ending before the run would"
        return "with too little RAM" if offer.ram_mib < RAM_MIB_A_NODE * nodes else None

    def _work_out_needs(self, slot: Slot, disk_gb: int) -> _Needs | str:
        job = self._job
        try:
            shapes: set[Shape] = {job.new_run(slot, _model_disk_mib(disk_gb)).shape}
        except DoesNotFit as error:
            self.misfit = max(self.misfit or (0, ""), (slot.memory_mib, str(error)))
            return _MISFIT
        for node in (node for node in self._waiting if job.continuable(node, slot)):
            if (resumed := job.resumption(node, slot)) is None:
                return "too small for a run that waits to resume (--fresh starts anew)"
            shapes.add(resumed.shape)
        adapter = max(shape.lora_parameters(job.settings.train.lora) for shape in shapes)
        return _Needs(sum(map(sizing.download_mib, shapes)) / 1024, backups.USUAL.bytes_per_hour(adapter) / 2**30)


def screen(offers: Sequence[Offer], job: Job, waiting: Sequence[Node], bad: Collection[str], hours: float) -> Market:
    """`waiting` are identities without a host. Their runs are fixed, so an offer has to fit them."""
    sieve = _Screen(job, waiting, bad, hours)
    outcomes = [(offer, sieve.sized(offer)) for offer in offers]
    return Market(
        usable=[outcome for _, outcome in outcomes if isinstance(outcome, Offer)],
        passed_over=[(offer, outcome) for offer, outcome in outcomes if isinstance(outcome, str)],
        misfit=sieve.misfit and sieve.misfit[1],
    )
