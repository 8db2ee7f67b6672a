"""`fleet identity`."""

from pathlib import Path
from typing import Annotated

import typer

from fleet.commands.options import DEFAULT_NAME, Json, Name

app = typer.Typer(help="The keys that nodes are known by.", no_args_is_help=True)


@app.command("list")
def list_identities(name: Name = DEFAULT_NAME, json: Json = False) -> None:
    """List the fleet's identities, with the step that is saved for each."""
    from fleet.ops import identities
    from fleet.store.fleets import Store
    from fleet.views.identities import show
    from fleet.views.terminal import print_json

    found = identities.list_identities(Store(name))
    print_json(found) if json else show(found)


@app.command("import")
def import_identity(file: Path, name: Name = DEFAULT_NAME, json: Json = False) -> None:
    """Add a libp2p key, such as RL-Swarm's swarm.pem. The next new node takes it."""
    from fleet.ops import identities
    from fleet.store.fleets import Store
    from fleet.views.terminal import print_json, say

    node = identities.import_identity(Store(name), file)
    print_json({"peer_id": node.peer_id, "name": node.name}) if json else say(f"{node.name} is {node.peer_id}")


@app.command("export")
def export_identity(
    node: Annotated[str | None, typer.Argument(help="A node's name or peer id.", show_default=False)] = None,
    out: Annotated[Path | None, typer.Option(help="A file or a folder; NODE.pem here by default.")] = None,
    name: Name = DEFAULT_NAME,
    json: Json = False,
) -> None:
    """Write a node's private key to a file that only you can read."""
    from fleet.ops import identities
    from fleet.store.fleets import Store
    from fleet.views.terminal import print_json, say

    found, path = identities.export_identity(Store(name), node, out)
    print_json({"peer_id": found.peer_id, "file": path}) if json else say(f"{found.peer_id} is in {path}")
