"""The commands that only look: `status`, `list`, `logs` and `doctor`."""

import os
import shutil
import sys
from typing import Annotated

import typer

from fleet.commands import completing
from fleet.commands.options import DEFAULT_NAME, Json, Name, argument, option
from fleet.outside import printable


def _as_the_watcher_drew_it(name: str, json: bool) -> str | None:
    """Only for a pipe or a usual terminal. rich knows what to do about the rest."""
    from fleet.store import snapshots
    from fleet.store.paths import FleetPaths

    if not (drawn := snapshots.load(FleetPaths(name))) or json:
        return drawn.json if drawn else None
    if any(map(os.environ.get, ("FORCE_COLOR", "TTY_COMPATIBLE"))):
        return None
    if not sys.stdout.isatty():
        return drawn.plain
    if shutil.get_terminal_size().columns < snapshots.WIDTH:
        return None
    return drawn.plain if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" else drawn.coloured


def status(
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep it current. --json gives a line each time.")
    ] = False,
    name: Name = DEFAULT_NAME,
    json: Json = False,
) -> None:
    """Show what each node is learning and what the fleet costs."""
    if not watch and (drawn := _as_the_watcher_drew_it(name, json)):
        return print(drawn)
    from fleet.ops import status as operation
    from fleet.store.fleets import Store
    from fleet.views import status as view
    from fleet.views.terminal import print_json

    store = Store(name)
    reports = operation.follow(store) if watch else [operation.status(store)]
    if json:
        for report in reports:
            print_json(report, indent=None if watch else 2)
    else:
        view.show_each(reports, in_place=watch)
    return None


def list_fleets(name: Annotated[str | None, option("Only this fleet.", "TEXT")] = None, json: Json = False) -> None:
    """List every fleet that this machine knows."""
    from fleet.ops.status import summarise
    from fleet.store.fleets import every_store
    from fleet.views.status import show_list
    from fleet.views.terminal import print_json

    fleets = [summarise(store) for store in every_store(name)]
    print_json(fleets) if json else show_list(fleets)


def logs(
    nodes: Annotated[
        list[str] | None, argument("Nodes or hosts; all by default.", "[NODE]...", completing.hosts_and_nodes)
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing new lines.")] = False,
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, max=100_000, help="Lines from each node.")] = 40,
    name: Name = DEFAULT_NAME,
    json: Json = False,
) -> None:
    """Print the nodes' logs. With --follow, --json gives one object a line."""
    from fleet.ops import choosing
    from fleet.ops import logs as operation
    from fleet.store.fleets import Store
    from fleet.views import terminal

    store, rows, has_failed = Store(name), [], False
    for line in operation.read_logs(store, choosing.nodes(store, nodes or []), lines, follow):
        row = {"node": line.node, "text": line.text}
        if line.is_error:
            has_failed = True
            terminal.say(f"error: {line.node}: {line.text}", "red", terminal.err)
        elif not json:
            print(printable(f"{line.node} | {line.text}"), flush=True)
        elif follow:
            terminal.print_json(row, indent=None)
        else:
            rows.append(row)
    if json and not follow:
        terminal.print_json(rows)
    raise typer.Exit(int(has_failed))


def doctor(
    host: Annotated[list[str] | None, option("Examine this host instead. Repeatable.", "USER@ADDR:PORT")] = None,
    ssh_key: Annotated[str | None, option("The private key for --host.", "FILE")] = None,
    name: Name = DEFAULT_NAME,
    json: Json = False,
) -> None:
    """Say what would keep the hosts from training. Without a fleet, it examines this machine."""
    from fleet import config
    from fleet.ops import doctor as operation
    from fleet.store.fleets import Store
    from fleet.views import doctor as view
    from fleet.views.terminal import print_json

    hosts = operation.doctor(Store(name), config.from_flags({"host": host or None, "ssh_key": ssh_key}))
    print_json({"hosts": hosts}) if json else view.show(hosts)
    raise typer.Exit(0 if all(one.examined for one in hosts) else 1)
