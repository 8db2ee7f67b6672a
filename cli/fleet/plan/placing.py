"""From cards to slots, and from slots to identities and runs."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fleet.errors import HostError
from fleet.model import Base, Bundle, Card, Facts, Fleet, Host, Node, RunRecord, Share, Slot
from fleet.plan import copies, hardware, sizing
from fleet.settings import MOST_NODES_A_GPU, Settings
from fleet_node.contract.catalogue import DEFAULT_TASK, entry_of
from fleet_node.contract.footprint import Shape
from fleet_node.contract.spec import Size, Training

RAM_MIB_A_NODE = 3 * 1024
_RAM_SHARE = 0.8
_SHORTEST_COMPLETION = 128


class DoesNotFit(HostError):
    pass


@dataclass(frozen=True)
class Assignment:
    slot: Slot
    task: str
    model: str
    shape: Shape
    training: Training
    size: Size
    node: Node | None = None
    """None where a new identity is needed."""
    resumes: RunRecord | None = None


@dataclass(frozen=True)
class Job:
    """What the nodes are to train."""

    settings: Settings
    base: Base | None
    prepared_task: str | None = None
    bundle: Bundle | None = None

    @classmethod
    def of(cls, fleet: Fleet) -> "Job":
        return cls(fleet.settings, fleet.base, fleet.task, fleet.bundle)

    def on(self, host: Host) -> "Job":
        """--gpu and --min-vram chose a rental by its offer, which may spell the card's name in another way."""
        return replace(self, settings=self.settings.but(gpu=None, min_vram=0)) if host.rental else self

    def task(self, slot: Slot) -> str:
        return self.prepared_task or self.settings.task or DEFAULT_TASK["cuda" if slot.on_gpu else "cpu"]

    def ladder(self, slot: Slot) -> dict[str, Shape]:
        return sizing.ladder(slot, entry_of(self.task(slot)).writes_code)

    def slots(self, cards: Sequence[Card], cpu_nodes: int, ram_mib: int, cores: int | None = None) -> list[Slot]:
        if not self.settings.trains:
            return []
        most = min(ram_mib // RAM_MIB_A_NODE, cores or ram_mib) // max(1, len(cards))
        counts = [self._nodes_on(card, most) for card in cards]
        ram_each = int(ram_mib * _RAM_SHARE) // max(1, sum(counts) + cpu_nodes)
        slots = [Slot(card=None, on_gpu=False, memory_mib=ram_each)] * cpu_nodes
        for card, count in zip(cards, counts, strict=True):
            on_cpu = Slot(card=card, on_gpu=False, memory_mib=ram_each)
            slots += [on_cpu if self.settings.device == "cpu" else self._share_of(card, count)] * count
        return slots

    def _share_of(self, card: Card, nodes: int) -> Slot:
        spoken_for = self.settings.reserve_vram + copies.mib_on_card(self.settings, card)
        return Slot(card=card, on_gpu=True, memory_mib=max(0, (card.free_mib or 0) - spoken_for) // nodes)

    def _nodes_on(self, card: Card, most: int) -> int:
        """`max` is as many of the named model, or of the smallest, as keep a useful batch, with a core and RAM each."""
        if isinstance(asked := self.settings.nodes_per_gpu, int):
            return asked
        whole, train = self._share_of(card, 1), self.settings.train
        shape = self.base.shape if self.base else next(iter(self.ladder(whole).values()))
        training, counts = train.for_task(self.task(whole)), range(min(most, MOST_NODES_A_GPU), 1, -1)
        return next((n for n in counts if sizing.is_roomy(shape, train.lora, training, self._share_of(card, n))), 1)

    def _trainings(self, slot: Slot) -> list[Training]:
        """The task's, then with shorter completions, unless the user has set their length."""
        whole = self.settings.train.for_task(self.task(slot))
        lengths = (
            [] if self.settings.train.max_completion_length else [whole.max_completion_length // n for n in (2, 4)]
        )
        return [whole, *(whole.but(max_completion_length=n) for n in lengths if n >= _SHORTEST_COMPLETION)]

    def new_run(self, slot: Slot, disk_mib: int) -> Assignment:
        task, lora, ladder = self.task(slot), self.settings.train.lora, self.ladder(slot)
        for training in self._trainings(slot):
            if self.base:
                name, shape = self.base.weights.name, self.base.shape
                size = sizing.best_fit(shape, lora, training, slot)
            else:
                name, size = sizing.default_model(ladder, lora, training, slot, disk_mib) or (next(iter(ladder)), None)
                shape = ladder[name]
            if size:
                return Assignment(slot, task, name, shape, training, size)
        raise DoesNotFit(sizing.why_not(name, shape, lora, training, slot, ladder))

    def continuable(self, node: Node, slot: Slot) -> list[RunRecord]:
        """The node's runs that train what is wanted in such a slot, newest first, whether or not they fit it."""

        def is_wanted(record: RunRecord) -> bool:
            weights = record.run.weights
            if self.base is None:
                return weights.name in self.ladder(slot)
            if self.base.weights.name.startswith("/"):  # a folder is known by its contents
                return weights.revision == self.base.weights.revision
            return weights.name == self.base.weights.name

        same = (self.task(slot), self.settings.train.lora)
        return [r for r in reversed(node.runs) if not r.retired and (r.run.task, r.run.lora) == same and is_wanted(r)]

    def resumption(self, node: Node, slot: Slot) -> Assignment | None:
        for record, training in itertools.product(self.continuable(node, slot), self._trainings(slot)):
            run = record.run
            if size := sizing.fit(record.shape, run.lora, training, slot, record.four_bit):
                return Assignment(slot, run.task, run.weights.name, record.shape, training, size, node, record)
        return None

    def assign(
        self, slots: Sequence[Slot], here: Sequence[Node], idle: Sequence[Node], disk_mib: int
    ) -> list[Assignment]:
        """Nodes keep their card. A free slot takes the largest waiting run that fits, or else starts a new run."""
        if self.settings.workload:
            here, idle = ([node for node in some if not node.is_workloads] for some in (here, idle))
        staying: dict[int, Assignment] = {}
        spare = []
        for node in here:
            index = next((i for i, slot in enumerate(slots) if i not in staying and _is_at(node, slot)), None)
            if index is None:
                spare.append(node)
            else:
                resumed = self.resumption(node, slots[index])
                staying[index] = resumed or replace(self.new_run(slots[index], disk_mib), node=node)
        spare += idle
        assignments = []
        for index, slot in enumerate(slots):
            assignments.append(assignment := staying.get(index) or self._fill(slot, spare, disk_mib))
            spare = [node for node in spare if node is not assignment.node]
        return assignments

    def _fill(self, slot: Slot, spare: Sequence[Node], disk_mib: int) -> Assignment:
        if resumable := [resumed for node in spare if (resumed := self.resumption(node, slot))]:
            return max(resumable, key=lambda assignment: assignment.shape.parameters)
        # An identity whose run is too large for this slot waits for a larger one.
        unused = next((node for node in spare if not self.continuable(node, slot)), None)
        return replace(self.new_run(slot, disk_mib), node=unused)

    def usable_cards(self, facts: Facts, here: Sequence[Node]) -> tuple[list[Card], list[str]]:
        """The cards that can take a node, and why each of the others cannot."""
        # Memory that this fleet's own nodes hold counts as free, or every `up` would shrink them.
        before = cards_in_use(here)
        usable, faults = [], []
        for card in (before.get(card.uuid, card) for card in facts.cards):
            if fault := self._card_fault(card, facts):
                faults.append(fault)
            else:
                usable.append(card)
        return usable, faults

    def _card_fault(self, card: Card, facts: Facts) -> str | None:
        if (
            self.settings.trains
            and self.settings.device != "cpu"
            and (fault := hardware.card_fault(card, facts.driver_major))
        ):
            return fault
        if not hardware.is_asked_for(card.model, card.total_mib or 0, self.settings):
            return f"GPU {card.index} ({card.model}) is ruled out by --gpu or --min-vram"
        if fault := copies.card_fault(self.settings, card):
            return f"GPU {card.index}: {fault}"
        try:
            for slot in self.slots([card], 0, facts.ram_mib)[:1]:
                self.new_run(slot, 0)
        except DoesNotFit as error:
            return f"GPU {card.index}: {error}"
        return None

    def trains_without_cards(self, facts: Facts) -> bool:
        """A host whose GPUs fail is a bad host, not a CPU host, unless the user has asked for the CPU."""
        has_gpus = bool(facts.cards or facts.gpu_error)
        return not has_gpus or (self.settings.device == "cpu" and not (self.settings.gpus and facts.cards))


def cards_in_use(nodes: Sequence[Node]) -> dict[str, Card]:
    return {p.slot.card.uuid: p.slot.card for node in nodes if (p := node.placement) and p.slot.card}


def _is_at(node: Node, slot: Slot) -> bool:
    card = node.placement.slot.card if node.placement else None
    return (card and card.uuid) == (slot.card and slot.card.uuid)


def share_out(
    cards: dict[str, list[Card]], cpu_hosts: Sequence[str], gpus: int | None, nodes: int | None
) -> dict[str, Share]:
    """Up to `gpus` of the cards, in the hosts' order, and `nodes` CPU nodes dealt round the hosts without any."""
    shares = {}
    for host, usable in cards.items():
        taken = usable[:gpus]
        gpus = None if gpus is None else gpus - len(taken)
        shares[host] = Share(cards=tuple(card.uuid for card in taken))
    total = len(cpu_hosts) if nodes is None else nodes
    for index, host in enumerate(cpu_hosts):
        shares[host] = Share(cpu_nodes=len(range(index, total, len(cpu_hosts))))
    return {host: share for host, share in shares.items() if share.cards or share.cpu_nodes}
