"""What several commands take."""

from typing import Annotated, Any

import typer

from fleet.commands.completing import Completer, fleets

Name = Annotated[str, typer.Option("--name", help="The fleet.", autocompletion=fleets)]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
DEFAULT_NAME = "default"


def option(meaning: str, metavar: str, *names: str, complete: Completer | None = None) -> Any:
    """A value that stays text here, so that flags and fleet.yaml are read by the same rules."""
    return typer.Option(*names, help=meaning, metavar=metavar, show_default=False, autocompletion=complete)


def argument(meaning: str, metavar: str, complete: Completer | None = None) -> Any:
    return typer.Argument(help=meaning, metavar=metavar, show_default=False, autocompletion=complete)
