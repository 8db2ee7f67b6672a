"""Whether an `up` has nothing to change, told from the watcher's record without a login to any host."""

import time

from fleet import assets
from fleet.model import Fleet
from fleet.ops import models, watcher
from fleet.ops.survey import FRESH_SECONDS, Surveyed, survey
from fleet.store.fleets import Store
from fleet_node.contract.status import UNDER_WAY


def digest(store: Store, fleet: Fleet) -> str:
    playbook = fleet.settings.playbook
    return assets.digest(
        fleet.model_dump_json(include={"settings", "base", "task", "bundle"}),
        assets.controller_digest(),
        playbook.read_bytes() if playbook and playbook.is_file() else b"",
        *(host.name for host in store.hosts.all()),
        *(node.placement_name for node in store.nodes.all()),
    )


def is_settled(store: Store, wanted: Fleet) -> bool:
    """A fleet that rents never is, because only the provider knows what has become of a rental."""
    running, model = watcher.find(store), wanted.settings.model
    if not (wanted.active and running and running.footing == watcher.footing()) or wanted.settings.markets:
        return False
    if model and models.is_folder(model) and wanted.settings.trains:
        wanted = wanted.but(base=models.resolve(model))
    is_as_left = not wanted.notices and wanted.settled == digest(store, wanted)
    return is_as_left and all(_is_well(one, wanted.settings.gpus is None) for one in survey(store))


def _is_well(one: Surveyed, takes_every_card: bool) -> bool:
    host, cards = one.host, {gpu.uuid for gpu in one.vitals.gpus} if one.vitals else None
    if host.state != "ready" or host.leaving or one.seen.at < time.time() - FRESH_SECONDS or cards is None:
        return False
    used = set(host.share.cards if host.share else ())
    has_its_cards = used == cards if takes_every_card else used <= cards
    return has_its_cards and all(one.seen.health(node) in UNDER_WAY for node in one.nodes)
