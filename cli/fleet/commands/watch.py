"""The commands about watching: `watch`, `dashboard` and `report`."""

import functools
from pathlib import Path
from typing import Annotated

import typer

from fleet.commands.options import DEFAULT_NAME, Json, Name, option
from fleet.errors import BadInput


def watch(
    install: Annotated[bool, typer.Option("--install", help="Have systemd or launchd keep it running.")] = False,
    uninstall: Annotated[bool, typer.Option("--uninstall", help="Remove that service.")] = False,
    keep: Annotated[
        bool, typer.Option("--keep", help="Start one whenever it is missing, as the service does.")
    ] = False,
    name: Name = DEFAULT_NAME,
    json: Json = False,
) -> None:
    """Run the fleet's watcher in the foreground. Ctrl-C hands back to one in the background."""
    from fleet.ops import service
    from fleet.store.fleets import Store
    from fleet.views.terminal import err, print_json, say

    if install + uninstall + keep > 1:
        raise BadInput("use only one of --install, --uninstall and --keep")
    store = Store(name)
    if keep:
        service.keep(store, functools.partial(say, to=err))
    if not (install or uninstall):
        from fleet.watch.process import in_foreground

        in_foreground(store)
    file = service.install(store) if install else service.uninstall(store)
    print_json({"file": file}) if json else say(f"{'Installed' if install else 'Removed'} {file}")
    if install and file.suffix == ".service":
        say("It runs while you are logged in, and always after `loginctl enable-linger`.", "dim", err)


def dashboard(
    export: Annotated[Path | None, option("Only write the scrape config, rules and dashboards there.", "DIR")] = None,
    stop: Annotated[bool, typer.Option("--stop", help="Stop them. Their history is kept.")] = False,
    name: Annotated[str | None, option("Open on this fleet. All fleets are scraped.", "TEXT")] = None,
    json: Json = False,
) -> None:
    """Start Prometheus and Grafana on loopback, with Docker Compose."""
    from fleet.ops import dashboard as operation
    from fleet.store.fleets import Store
    from fleet.views.progress import Progress
    from fleet.views.terminal import print_json, say

    if export and stop:
        raise BadInput("use only one of --export and --stop")
    if export:
        files = operation.export(export)
        print_json({"files": files}) if json else say("\n".join(map(str, files)))
    elif stop:
        operation.stop()
        print_json({"grafana_url": None, "prometheus_url": None}) if json else say("The dashboard has stopped.")
    else:
        chosen = f"?var-fleet={Store(name).name}" if name else ""
        with Progress() as progress:
            stack = operation.start(functools.partial(progress, "dashboard"))
        stack = stack.but(grafana_url=stack.grafana_url + chosen)
        print_json(stack) if json else say(f"Grafana:    {stack.grafana_url}\nPrometheus: {stack.prometheus_url}")


def report(
    out: Annotated[Path, option("A file or a folder; fleet-NAME.html here by default.", "PATH")] = Path(),
    name: Name = DEFAULT_NAME,
    json: Json = False,
) -> None:
    """Write one HTML page of reward, accuracy, cost and incidents."""
    from fleet.ops import files
    from fleet.ops.report import gather
    from fleet.store.fleets import Store
    from fleet.views.report import render
    from fleet.views.terminal import print_json, say

    page = render(gather(Store(name))).encode(errors="replace")
    [file] = files.write_all({out / f"fleet-{name}.html" if out.is_dir() else out: page}, may_replace=True)
    print_json({"file": file}) if json else say(file)
