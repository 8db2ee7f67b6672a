"""The `fleet` command: the list of commands, and how an error ends one."""

import atexit
import contextlib
import gc
import sys
from typing import Annotated

import typer

from fleet.commands import down, elsewhere, hosts, identity, image, init, invite, look, money, results, task, up, watch
from fleet.commands.options import option
from fleet.errors import FleetError

INTERRUPTED = 130

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,  # rich would take longer to load than all the rest
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
app.command()(init.init)
app.command()(up.up)
app.command()(look.status)
app.command()(look.logs)
app.command()(down.down)
app.command("list")(look.list_fleets)
app.command()(look.doctor)
app.command()(hosts.restart)
app.command()(hosts.ssh)
app.command("exec")(hosts.execute)
app.command()(hosts.tunnel)
app.command()(hosts.inventory)
app.command()(invite.invite)
app.command()(watch.watch)
app.command()(watch.dashboard)
app.command()(watch.report)
app.command()(results.runs)
app.command()(results.pull)
app.command("eval")(results.evaluate)
app.command()(results.export)
app.command()(results.push)
app.command()(results.chat)
app.command()(money.login)
app.command()(money.offers)
app.command()(money.cost)
app.command()(money.sweep)
app.add_typer(task.app, name="task")
app.add_typer(identity.app, name="identity")
app.add_typer(image.app, name="image")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(version("swarm-fleet"))
        raise typer.Exit


@app.callback()
def before_any_command(
    context: typer.Context,
    on: Annotated[
        str | None, option("Run the command on this machine of yours, which stays on. Or FLEET_ON.", "USER@ADDR:PORT")
    ] = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")] = False,
) -> None:
    """Train small language models by reinforcement learning on a swarm of cheap GPUs.

    \b
    fleet up --nodes 2 --task arithmetic    on this machine
    fleet up --host me@gpu-box              on your own
    fleet up --provider octa --gpus 4       on rented ones
    """
    words: list[str] = context.obj or []
    if {"-h", "--help"} & set(_own(words)) or context.invoked_subcommand == "init":
        return
    from fleet.environment import is_from_dotenv, load_dotenv

    load_dotenv()
    if machine := elsewhere.chosen_machine(on, is_from_dotenv("FLEET_ON")):
        flag = 0 if on is None else 2 if words[0] == "--on" else 1
        _revive_watchers()
        code = elsewhere.run_on(machine, words[flag:], _is_debugging())
        _warn_of_bills("Without --on or FLEET_ON: ")
        raise typer.Exit(code)
    if context.invoked_subcommand in ("up", "down"):  # each usually leaves none to revive
        context.call_on_close(_revive_watchers)
    elif context.invoked_subcommand not in ("status", "watch"):
        _revive_watchers()


def _own(words: list[str]) -> list[str]:
    """What follows `--` is for another program."""
    return words[: words.index("--")] if "--" in words else words


def _is_debugging() -> bool:
    return "--debug" in _own(sys.argv)


def _revive_watchers() -> None:
    from fleet.ops.watcher import revive_all

    with contextlib.suppress(FleetError, OSError):  # the command itself will say what is wrong with the ledger
        revive_all()


def _warn_of_bills(where: str = "") -> None:
    from fleet.ops.status import bills
    from fleet.views.terminal import err, say

    with contextlib.suppress(FleetError, OSError):
        for bill in bills():
            say(where + bill, "yellow", err)


def main() -> None:
    gc.set_threshold(100_000)  # imports make many objects and little garbage
    atexit.register(gc.freeze)  # or the last collection would go through them all
    own = _own(sys.argv[1:])
    arguments = [word for word in own if word != "--debug"] + sys.argv[1 + len(own) :]  # it is welcome anywhere
    try:
        app(arguments, prog_name="fleet", obj=arguments)
    except SystemExit as ending:
        if ending.code == INTERRUPTED:
            _warn_of_bills()
        raise
    except Exception as error:
        from fleet.views.terminal import err, say

        if _is_debugging():
            import traceback

            say(traceback.format_exc(), to=err)
        is_expected = isinstance(error, FleetError | OSError)
        say(f"error: {error}" if is_expected else f"error: unexpected {error!r}; --debug shows where", "red", err)
        _warn_of_bills()
        sys.exit(error.exit_code if isinstance(error, FleetError) else 1)
