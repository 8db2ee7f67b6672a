"""How many copies of a workload a host gets, and which identity each runs under."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleet import units
from fleet.model import Card, Node, Slot
from fleet.settings import Settings
from fleet.workload import MOST_COPIES


@dataclass(frozen=True)
class Berth:
    slot: Slot
    index: int
    node: Node | None
    """None where a new identity is needed."""


def on_card(settings: Settings, card: Card) -> int:
    """As many as its free memory holds, or one where nodes train beside it or its need is not stated."""
    if not (workload := settings.workload):
        return 0
    fitting = ((card.free_mib or 0) - settings.reserve_vram) // workload.vram if workload.vram else MOST_COPIES
    return max(0, min(fitting, workload.copies or (MOST_COPIES if workload.vram and not settings.trains else 1)))


def mib_on_card(settings: Settings, card: Card) -> int:
    return on_card(settings, card) * (settings.workload.vram or 0) if settings.workload else 0


def card_fault(settings: Settings, card: Card) -> str | None:
    if not settings.workload or on_card(settings, card):
        return None
    free, needed = max(0, (card.free_mib or 0) - settings.reserve_vram), settings.workload.vram or 0
    return f"the workload needs {units.gib(needed)}, and {card.model} has {units.gib(free)} free"


def slots(settings: Settings, cards: Sequence[Card], cpu_nodes: int) -> list[Slot]:
    if not (workload := settings.workload):
        return []
    on_gpu, without_card = settings.device != "cpu", min(cpu_nodes, 1) if settings.trains else cpu_nodes
    found = [Slot(card=None, on_gpu=False, memory_mib=0)] * without_card * (workload.copies or 1)
    for card in cards:
        found += [Slot(card=card, on_gpu=on_gpu, memory_mib=workload.vram or 0)] * on_card(settings, card)
    return found


def assign(settings: Settings, slots: Sequence[Slot], here: Sequence[Node], idle: Sequence[Node]) -> list[Berth]:
    """A copy keeps its place. A free place goes first to an identity with kept files, then to an imported one."""
    staying = {node.copy_spec.index: node for node in here if node.copy_spec and node.copy_spec.index < len(slots)}
    wants_any = bool(settings.workload and settings.workload.identity) or not settings.trains
    spare = [node for node in (*here, *idle) if node not in staying.values()]
    spare = [node for node in spare if node.is_workloads or not settings.trains or (wants_any and not node.runs)]
    waiting = iter(sorted(spare, key=lambda node: (not node.is_workloads, bool(node.runs))))
    return [Berth(slot, index, staying.get(index) or next(waiting, None)) for index, slot in enumerate(slots)]
