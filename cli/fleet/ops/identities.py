"""Listing, importing and exporting the keys that nodes are known by."""

from pathlib import Path

from fleet.errors import BadInput, FleetError, unknown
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
    kept_in: Path | None = None


class Standing(Value):
    """What a SwarmCoordinator contract has on record."""

    name: str
    peer_id: str
    rewards: int
    wins: int
    participation: int


def describe(store: Store, node: Node) -> IdentityReport:
    report = IdentityReport(name=node.name, peer_id=node.peer_id, host=node.placement and node.placement.host)
    report = report.but(kept_in=store.paths.kept(node.name) if store.kept_files(node.name) else None)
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


def read_file(path: Path, most_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(most_bytes)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error


def holder_of(peer_id: str) -> tuple[Store, Node] | None:
    return next(((store, n) for store in every_store() for n in store.nodes.all() if n.peer_id == peer_id), None)


def mend_key(store: Store, node: Node, identity: Identity) -> bool:
    """Write its file again if that is lost or damaged. Returns whether it was."""
    try:
        store.identity(node)
    except FleetError:
        write_atomically(store.paths.identity(node.name), identity.file_bytes)
        return True
    return False


def import_identity(store: Store, path: Path) -> Node:
    """The next node that needs an identity takes it. Importing twice changes nothing."""
    try:
        identity = Identity.parse(read_file(path, _MAX_BYTES))
    except ValueError as error:
        raise BadInput(f"{path} is not an identity: {error}") from error
    if (held := holder_of(identity.peer_id)) and held[0].name != store.name:
        state = f"is already running as {held[1].name} of" if held[1].placement else "belongs to"
        raise BadInput(f"{identity.peer_id} {state} fleet {held[0].name}, and two nodes cannot share an identity")
    with store.transaction():
        store.create()
        known = next((node for node in store.nodes.all() if node.peer_id == identity.peer_id), None)
        if known and not mend_key(store, known, identity) and known.placement:
            raise BadInput(f"{identity.peer_id} is already running as {known.name} on {known.placement.host}")
        return known or store.add_identity(identity)


def export_identity(store: Store, name: str | None, out: Path | None) -> tuple[Node, Path]:
    node = find_node(store, name)
    data, out = store.identity(node).file_bytes, out or Path()
    path = out / f"{node.name}.pem" if out.is_dir() else out
    write_all({path: data}, is_private=True)
    return node, path
