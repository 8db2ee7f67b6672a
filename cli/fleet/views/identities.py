"""Identities, and what has been saved for each."""

from collections.abc import Sequence

from fleet.ops.identities import IdentityReport
from fleet.views.terminal import out, say, table


def show(identities: Sequence[IdentityReport]) -> None:
    if not identities:
        say("There is no identity yet; `fleet up` makes one for each node.")
        return
    rows = [(one.name, one.peer_id, one.host, one.saved_step) for one in identities]
    out.print(table(["Node", "Peer id", "Host", ">Saved step"], rows))


def show_saved(identities: Sequence[IdentityReport]) -> None:
    for one in identities:
        if one.checkpoints and not one.host:
            say(f"{one.name} is saved at step {one.saved_step} in {one.checkpoints}")
