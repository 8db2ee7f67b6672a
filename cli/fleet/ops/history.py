"""Keeps each run's curve and energy current."""

from collections import Counter
from collections.abc import Sequence

from fleet.model import Node, Observation
from fleet.plan import curves
from fleet.readings import Curve, Vitals
from fleet.store.fleets import Store

_LONGEST_GAP_SECONDS = 60


def record(store: Store, nodes: Sequence[Node], seen: Observation) -> None:
    with store.transaction():
        for node in nodes:
            if node.placement and node.run and (status := seen.of(node)) and status.progress.step:
                run, slot = node.run.id, node.placement.slot
                old = store.curves.get(run)
                points = curves.extended(old.points if old else (), status.progress)
                if (
                    new := Curve(name=run, host=seen.name, gpu=slot.gpu_model, points=points, joules=old and old.joules)
                ) != old:
                    store.curves.put(new, is_news=False)


def meter(store: Store, nodes: Sequence[Node], before: Vitals | None, now: Vitals) -> None:
    """Nodes that share a card share its energy equally. A gap in the readings is left out."""
    if before is None or not 0 < (seconds := now.at - before.at) <= _LONGEST_GAP_SECONDS:
        return
    placed = [(node.run.id if node.run else "", node.placement.slot) for node in nodes if node.placement]
    on_cards = [(run, slot.card.uuid) for run, slot in placed if slot.on_gpu and slot.card]
    watts, sharing = {gpu.uuid: gpu.watts for gpu in now.gpus}, Counter(card for _, card in on_cards)
    for run, card in on_cards:
        if (drawn := watts.get(card)) is not None and (curve := store.curves.get(run)):
            store.curves.put(curve.but(joules=(curve.joules or 0) + drawn * seconds / sharing[card]), is_news=False)
