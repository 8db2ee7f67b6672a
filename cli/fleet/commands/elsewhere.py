"""`fleet --on HOST ...`."""

import functools
import os
import sys
from collections.abc import Sequence

import typer

from fleet.errors import BadInput, FleetError

HERE = "local"


def chosen_machine(flag: str | None, is_from_dotenv: bool) -> str | None:
    """None is this one."""
    name = (os.environ.get("FLEET_ON", "") if flag is None else flag).strip()
    if name in ("", HERE):
        return None
    if flag is None and is_from_dotenv:  # any folder can hold a .env, and the user's keys would go along
        from fleet.store import elsewhere

        if name not in elsewhere.known():
            raise BadInput(f"./.env sets FLEET_ON to {name!r}; if that machine is yours, name it once with --on")
    return name


def run_on(name: str, words: Sequence[str], debug: bool) -> int:
    from fleet.ops.elsewhere.run import errand
    from fleet.views import terminal
    from fleet.views.progress import Progress

    def agree(change: str) -> None:
        progress.clear()
        terminal.say(change, "yellow", terminal.err)
        if {"--yes", "-y"} & set(words):
            return
        if not sys.stdin.isatty():
            raise BadInput(
                "nothing was changed: there is no terminal to ask on; use `up --yes`, or install it yourself"
            )
        if not typer.confirm("Go ahead?", err=True):
            raise FleetError("nothing was changed")

    with Progress() as progress, errand(name, words, debug, functools.partial(progress, name), agree) as ready:
        progress.clear()
        code = ready.run(functools.partial(terminal.say, style="red", to=terminal.err))
    if code == 0 and words[0] == "dashboard" and not ready.luggage.home and "--stop" not in words:
        forward = f"ssh -N -L 9468:127.0.0.1:9468 ssh://{name}"
        terminal.say(f"Those addresses are {name}'s own. `{forward}` brings Grafana here.", "dim", terminal.err)
    return code
