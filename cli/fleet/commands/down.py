"""`fleet down`."""

import sys
from typing import Annotated

import typer

from fleet.commands import completing
from fleet.commands.options import DEFAULT_NAME, Json, Name, option
from fleet.errors import FleetError


def down(
    host: Annotated[list[str] | None, option("Only this host. Repeatable.", "NAME", complete=completing.hosts)] = None,
    discard: Annotated[bool, typer.Option("--discard", help="Go on even if a checkpoint cannot be saved.")] = False,
    forget: Annotated[bool, typer.Option("--forget", help="Drop a host that you know is off for good.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    name: Name = DEFAULT_NAME,
    json: Json = False,
) -> None:
    """Stop the nodes, bring their checkpoints home and end the bill."""
    from fleet import units
    from fleet.ops import choosing, identities, status
    from fleet.ops import down as operation
    from fleet.store.fleets import Store
    from fleet.views import identities as identities_view
    from fleet.views import terminal
    from fleet.views.progress import Progress

    store = Store(name)
    if rented := [one.name for one in choosing.hosts(store, host or []) if one.rental]:
        terminal.say(f"{', '.join(rented)} will be saved and RELEASED.", "yellow", terminal.err)
        if not yes and sys.stdin.isatty() and not typer.confirm("Go ahead?", default=True, err=True):
            raise FleetError("nothing was changed")
    with Progress() as progress:
        departure = operation.down(store, host or [], discard, forget, progress)

    summary, saved = status.summarise(store), identities.list_identities(store)
    for warning in [*departure.notices, *status.bills(but=name)]:
        terminal.say(warning, "yellow", terminal.err)
    if json:
        remaining = [one.name for one in departure.remaining]
        terminal.print_json(summary.model_dump() | {"left": departure.left, "remaining": remaining, "saved": saved})
    else:
        identities_view.show_saved(saved)
        spent = f"; {units.usd(summary.usd_spent)} spent" if summary.usd_spent else ""
        terminal.say(f"Fleet {name} is {summary.state}{spent}.", "bold")
    departure.require_all_gone()
