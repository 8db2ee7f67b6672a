"""`fleet invite`."""

from typing import Annotated

import typer

from fleet.commands.options import DEFAULT_NAME, Json, Name
from fleet.errors import BadInput


def invite(
    guest: Annotated[str | None, typer.Argument(help="Your name for the guest.", show_default=False)] = None,
    withdraw: Annotated[bool, typer.Option("--withdraw", help="End this guest's invitation.")] = False,
    only_list: Annotated[bool, typer.Option("--list", help="Name the guests.")] = False,
    name: Name = DEFAULT_NAME,
    json: Json = False,
) -> None:
    """Let another person's fleet into the swarm. They give what this prints to `fleet up --join`."""
    from fleet.ops import invitations
    from fleet.store.fleets import Store
    from fleet.views.terminal import err, print_json, say

    store = Store(name)
    if (withdraw and not guest) or (only_list and guest):
        raise BadInput("--withdraw takes a guest's name, and --list takes none")
    if guest and withdraw:
        invitations.withdraw(store, guest)
    if withdraw or only_list:
        guests = invitations.guests(store)
        return print_json({"guests": guests}) if json else say(f"Guests: {', '.join(guests) or 'none'}.")
    guest, invitation = invitations.invite(store, guest)
    print_json({"guest": guest, "invitation": invitation}) if json else print(invitation)
    return say(f"Send it to {guest} alone: whoever has it can join, until `fleet invite --withdraw`.", "dim", err)
