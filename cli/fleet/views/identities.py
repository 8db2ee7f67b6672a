"""Identities, and what has been saved for each."""

from collections.abc import Sequence

from fleet.ops.identities import IdentityReport, Standing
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
        if one.kept_in and not one.host:
            say(f"The kept files of {one.name} are in {one.kept_in}")


def show_stats(standings: Sequence[Standing]) -> None:
    rows = [(one.name, one.peer_id, one.rewards, one.wins, one.participation) for one in standings]
    out.print(table(["Node", "Peer id", ">Rewards", ">Wins", ">Participation"], rows))
