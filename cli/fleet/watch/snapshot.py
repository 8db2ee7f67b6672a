"""Draws the status ahead of its being asked for."""

from fleet.ops import looking, status, watcher
from fleet.store import snapshots
from fleet.store.fleets import Store, every_store
from fleet.views import status as view


def draw(store: Store, seconds: float) -> None:
    """Not where `status` would first have a watcher to revive, or a host to ask."""
    stamp, others = snapshots.stamp(), [other for other in every_store() if other.name != store.name]
    if not (looking.unseen_hosts(store, is_watched=True) or any(map(watcher.is_missing, others))):
        report = status.stored_status(store, status.bills(but=store.name))
        snapshots.save(store.paths, view.snapshot(report), stamp, seconds)
