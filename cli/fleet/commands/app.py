"""The `fleet` command: the list of commands, and how an error ends one."""

import contextlib
import sys
from typing import Annotated

import typer

from fleet.commands import down, identity, image, look, money, up
from fleet.errors import FleetError

INTERRUPTED = 130

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(up.up)
app.command()(look.status)
app.command()(look.logs)
app.command()(down.down)
app.command("list")(look.list_fleets)
app.command()(look.doctor)
app.command()(money.login)
app.command()(money.offers)
app.command()(money.cost)
app.command()(money.sweep)
app.add_typer(identity.app, name="identity")
app.add_typer(image.app, name="image")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(version("swarm-fleet"))
        raise typer.Exit


@app.callback()
def before_any_command(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")] = False,
) -> None:
    """Train small language models by reinforcement learning on a swarm of cheap GPUs.

    \b
    fleet up --nodes 2 --task arithmetic    on this machine
    fleet up --host me@gpu-box              on your own
    fleet up --provider octa --gpus 4       on rented ones
    """
    from fleet.config import load_dotenv

    load_dotenv()


def _warn_of_bills() -> None:
    from fleet.ops.status import bills
    from fleet.views.terminal import err, say

    with contextlib.suppress(FleetError, OSError):
        for bill in bills():
            say(bill, "yellow", err)


def main() -> None:
    arguments = [argument for argument in sys.argv[1:] if argument != "--debug"]  # it is welcome anywhere
    try:
        app(arguments, prog_name="fleet")
    except SystemExit as ending:
        if ending.code == INTERRUPTED:
            _warn_of_bills()
        raise
    except Exception as error:
        from fleet.views.terminal import err, say

        if "--debug" in sys.argv:
            import traceback

            say(traceback.format_exc(), to=err)
        is_expected = isinstance(error, FleetError | OSError)
        say(f"error: {error}" if is_expected else f"error: unexpected {error!r}; --debug shows where", "red", err)
        _warn_of_bills()
        sys.exit(error.exit_code if isinstance(error, FleetError) else 1)
