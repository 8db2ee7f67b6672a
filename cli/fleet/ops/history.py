"""Keeps each run's curve current."""

from collections.abc import Sequence

from fleet.model import Node, Observation
from fleet.plan import curves
from fleet.readings import Curve
from fleet.store.fleets import Store


def record(store: Store, nodes: Sequence[Node], seen: Observation) -> None:
    with store.transaction():
        for node in nodes:
            if node.placement and (status := seen.of(node)) and status.progress.step:
                run, slot = node.placement.spec.run.id, node.placement.slot
                old = store.curves.get(run)
                points = curves.extended(old.points if old else (), status.progress)
                if (new := Curve(name=run, host=seen.name, gpu=slot.gpu_model, points=points)) != old:
                    store.curves.put(new)
