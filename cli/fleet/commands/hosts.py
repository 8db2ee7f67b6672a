"""The commands that reach into hosts: `restart`, `ssh`, `exec`, `tunnel` and `inventory`."""

import contextlib
import functools
import io
import sys
import threading
from typing import Annotated

import typer

from fleet.commands.completing import hosts_and_nodes
from fleet.commands.options import DEFAULT_NAME, Json, Name, argument, option
from fleet.errors import BadInput, fail_on
from fleet.outside import printable

Words = list[str] | None
_MAX_JSON_CHARACTERS = 4 * 2**20


def restart(
    nodes: Annotated[Words, argument("Nodes or hosts; all by default.", "[NODE]...", hosts_and_nodes)] = None,
    name: Name = DEFAULT_NAME,
    json: Json = False,
) -> None:
    """Have nodes save, stop and resume. It returns when they train again."""
    from fleet.ops import choosing, healing, status
    from fleet.store.fleets import Store
    from fleet.views import status as view
    from fleet.views.progress import Progress
    from fleet.views.terminal import out, print_json

    store = Store(name)
    with Progress() as progress:
        problems = healing.restart(store, choosing.nodes(store, nodes or []), progress)
    report = status.status(store)
    print_json(report) if json else out.print(view.picture(report, with_problems=False))
    fail_on(problems)


def ssh(
    host: Annotated[
        str | None, argument("A host or a node. The only host needs no name.", "[HOST]", hosts_and_nodes)
    ] = None,
    command: Annotated[Words, argument("What to run there, in place of a shell.", "[-- COMMAND]...")] = None,
    name: Name = DEFAULT_NAME,
) -> None:
    """Log in to a host, with the fleet's key and its pinned host key."""
    from fleet.ops import choosing, shell
    from fleet.store.fleets import Store

    store, has_terminal = Store(name), sys.stdin.isatty() and sys.stdout.isatty()
    raise typer.Exit(shell.log_in(store, choosing.one_host(store, host), command or [], has_terminal))


def execute(
    command: Annotated[list[str], argument("A line of shell, or a program and its arguments.", "-- COMMAND...")],
    host: Annotated[
        Words, option("Only this host, or this node's. Repeatable.", "NAME", complete=hosts_and_nodes)
    ] = None,
    name: Name = DEFAULT_NAME,
    json: Json = False,
) -> None:
    """Run a command on all hosts at once. The exit code is the highest of theirs, and 255 for a host not reached."""
    from fleet.ops import choosing, shell
    from fleet.store.fleets import Store
    from fleet.views import terminal

    store = Store(name)
    if not (hosts := choosing.hosts(store, host or [], by_node=True)):
        raise BadInput(f"fleet {name} has no host; `fleet up` starts it")
    said, endings = {one.name: io.StringIO() for one in hosts}, {}
    for event in shell.run_on_all(store, hosts, command):
        if isinstance(event, shell.Ending):
            endings[event.host] = event
            if event.exit_code:
                terminal.say(f"{event.host}: {event.error or f'exit code {event.exit_code}'}", "red", terminal.err)
        elif not json:
            print(printable(f"{event.host} | {event.text}" if len(hosts) > 1 else event.text), flush=True)
        elif said[event.host].tell() < _MAX_JSON_CHARACTERS:
            print(event.text, file=said[event.host])
    if json:
        terminal.print_json([vars(endings[one]) | {"output": output.getvalue()} for one, output in said.items()])
    raise typer.Exit(max(ending.exit_code for ending in endings.values()))


def tunnel(
    where: Annotated[
        Words, argument("A host or a node, then its port or HERE:THERE.", "[HOST] [PORT]", hosts_and_nodes)
    ] = None,
    name: Name = DEFAULT_NAME,
    json: Json = False,
) -> None:
    """Bring a host's loopback port to this machine, until Ctrl-C. By default, a workload's ports."""
    import webbrowser

    from fleet.ops.tunnel import Tunnel, chosen_ports, listen_for
    from fleet.store.fleets import Store
    from fleet.views.terminal import err, print_json, say

    host, wanted, is_workloads = chosen_ports(store := Store(name), where or [])
    with contextlib.ExitStack() as stack:
        for listener, port in map(listen_for, wanted):
            stack.enter_context(Tunnel(store, host, listener, port, functools.partial(say, style="red", to=err)))
            here = listener.getsockname()[1]
            address = f"http://localhost:{here}" if is_workloads else f"127.0.0.1:{here}"
            if json:
                print_json({"host": host.name, "port": port, "local_port": here}, indent=None)
                continue
            say(f"{address} leads to port {port} of {host.name}. Ctrl-C closes it.")
            if is_workloads and str(port) == wanted[0] and sys.stdout.isatty():
                threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        threading.Event().wait()


def inventory(
    _: Annotated[bool, typer.Option("--list", help="The whole of it, which is the default.")] = False,
    host: Annotated[str | None, option("Only this host's variables.", "NAME")] = None,
    name: Name = DEFAULT_NAME,
    json: Json = False,
) -> None:
    """Print the hosts as a dynamic inventory for Ansible. It names their keys and pinned host keys."""
    from fleet.ops.inventory import for_ansible
    from fleet.store.fleets import Store
    from fleet.views.terminal import print_json

    listing = for_ansible(Store(name))
    print_json(listing["_meta"]["hostvars"].get(host, {}) if host else listing)
