"""Listing, importing and exporting the keys that nodes are known by."""

from pathlib import Path

from fleet.errors import BadInput, unknown
from fleet.model import Node
from fleet.ops.files import write_all
from fleet.store.fleets import Store, every_store
from fleet_node.contract.catalogue import title_of
from fleet_node.contract.files import write_atomically
from fleet_node.contract.identity import Identity
from fleet_node.contract.value import Value

_MAX_BYTES = 64 * 1024


class IdentityReport(Value):
    name: str
    peer_id: str
    host: str | None
    task: str | None = None
    model: str | None = None
    saved_step: int | None = None
    checkpoints: Path | None = None


def describe(store: Store, node: Node) -> IdentityReport:
    report = IdentityReport(name=node.name, peer_id=node.peer_id, host=node.placement and node.placement.host)
    if not node.runs:
        return report
    run = node.runs[-1].run
    step = store.saved_step(run.id)
    folder = None if step is None else store.paths.checkpoints(run.id)
    return report.but(task=title_of(run.task), model=run.weights.name, saved_step=step, checkpoints=folder)


def list_identities(store: Store) -> list[IdentityReport]:
    return [describe(store, node) for node in store.nodes.all()]


def find_node(store: Store, name: str | None) -> Node:
    """By its name or its peer id. A fleet's only node needs neither."""
    nodes = store.nodes.all()
    matches = [node for node in nodes if name is None or name in (node.name, node.peer_id)]
    if len(matches) == 1:
        return matches[0]
    if not nodes:
        raise BadInput(f"fleet {store.name} has no node yet; `fleet up` makes one")
    choices = unknown(name or "", [node.name for node in nodes])
    raise BadInput(f"there is no node {name!r}; {choices}" if name else f"name a node; {choices}")


def import_identity(store: Store, path: Path) -> Node:
    """The next node that needs an identity takes it. Importing twice changes nothing."""
    try:
        with path.open("rb") as file:
            identity = Identity.parse(file.read(_MAX_BYTES))
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise BadInput(f"{path} is not an identity: {error}") from error
    for other in every_store():
        if other.name != store.name and any(node.peer_id == identity.peer_id for node in other.nodes.all()):
            raise BadInput(f"{identity.peer_id} belongs to fleet {other.name}, and two nodes cannot share an identity")
    with store.transaction():
        store.create()
        if known := next((node for node in store.nodes.all() if node.peer_id == identity.peer_id), None):
            write_atomically(store.paths.identity(known.name), identity.file_bytes)  # this restores a lost key file
        return known or store.add_identity(identity)


def export_identity(store: Store, name: str | None, out: Path | None) -> tuple[Node, Path]:
    node = find_node(store, name)
    data, out = store.identity(node).file_bytes, out or Path()
    path = out / f"{node.name}.pem" if out.is_dir() else out
    write_all({path: data}, is_private=True)
    return node, path
