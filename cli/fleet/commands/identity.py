"""`fleet identity`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from fleet.commands.options import DEFAULT_NAME, Json, Name
from fleet.errors import BadInput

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


def _passphrase(is_new: bool) -> str:
    if given := os.environ.get("FLEET_PASSPHRASE"):
        return given
    if sys.stdin.isatty():
        return str(typer.prompt("Passphrase", hide_input=True, confirmation_prompt=is_new, err=True))
    if typed := sys.stdin.readline().rstrip("\r\n"):
        return typed
    raise BadInput("there is no terminal to ask for the passphrase on; pipe it in, or set FLEET_PASSPHRASE")


@app.command("import")
def import_identity(file: Path, name: Name = DEFAULT_NAME, json: Json = False) -> None:
    """Add a libp2p key, such as RL-Swarm's swarm.pem, for the next new node. Or restore a backup of `export --all`."""
    from fleet.ops import identities, identity_backup
    from fleet.store.fleets import Store
    from fleet.views.terminal import print_json, say

    if not identity_backup.is_backup(file):
        node = identities.import_identity(Store(name), file)
        print_json({"peer_id": node.peer_id, "name": node.name}) if json else say(f"{node.name} is {node.peer_id}")
    elif json:
        print_json({"peer_id": None, "identities": identity_backup.restore(file, _passphrase(is_new=False))})
    else:
        for one in identity_backup.restore(file, _passphrase(is_new=False)):
            say(f"{one.name} of fleet {one.fleet} is {one.peer_id}{'' if one.is_new else ', as it was'}")


@app.command("export")
def export_identity(
    node: Annotated[str | None, typer.Argument(help="A node's name or peer id.", show_default=False)] = None,
    out: Annotated[Path | None, typer.Option(help="A file or a folder; NODE.pem here by default.")] = None,
    every: Annotated[bool, typer.Option("--all", help="One encrypted backup of every fleet's identities.")] = False,
    name: Name = DEFAULT_NAME,
    json: Json = False,
) -> None:
    """Write a node's private key to a file that only you can read."""
    from fleet.ops import identities, identity_backup
    from fleet.store.fleets import Store
    from fleet.views.terminal import print_json, say

    if not every:
        found, path = identities.export_identity(Store(name), node, out)
        print_json({"peer_id": found.peer_id, "file": path}) if json else say(f"{found.peer_id} is in {path}")
        return
    if node:
        raise BadInput("give a node or --all, not both")
    entries = identity_backup.write(path := identity_backup.target(out), _passphrase(is_new=True))
    print_json({"file": path, "identities": entries}) if json else say(f"{path} holds all identities: {len(entries)}")


@app.command()
def stats(
    contract: Annotated[
        str, typer.Option(envvar="FLEET_CONTRACT", help="An address, or codezero, reasoning-gym, math or math-hard.")
    ] = "codezero",
    rpc: Annotated[
        str | None, typer.Option(envvar="FLEET_RPC_URL", metavar="URL", help="Gensyn's testnet by default.")
    ] = None,
    name: Name = DEFAULT_NAME,
    json: Json = False,
) -> None:
    """Read each identity's rewards, wins and participation from a SwarmCoordinator contract."""
    from fleet.ops import coordinator
    from fleet.store.fleets import Store
    from fleet.views.identities import show_stats
    from fleet.views.terminal import print_json

    standings = coordinator.stats(Store(name), contract, rpc)
    print_json(standings) if json else show_stats(standings)
