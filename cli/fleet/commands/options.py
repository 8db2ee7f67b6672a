"""What several commands take."""

from typing import Annotated, Any

import typer

Name = Annotated[str, typer.Option("--name", help="The fleet.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
DEFAULT_NAME = "default"


def option(meaning: str, metavar: str, panel: str | None = None, *names: str) -> Any:
    """A value that stays text here, so that flags and fleet.yaml are read by the same rules."""
    return typer.Option(*names, help=meaning, metavar=metavar, rich_help_panel=panel, show_default=False)
