"""Results go to standard output and everything else to standard error. Outside text stays text."""

import sys
from collections.abc import Iterable

from pydantic_core import to_json
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fleet.outside import printable

_PIPE_WIDTH = 200

out = Console(highlight=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)
err = Console(highlight=False, stderr=True, width=None if sys.stderr.isatty() else _PIPE_WIDTH)


def text(value: object, style: str = "") -> Text:
    return Text("-" if value is None else printable(value), style=style)


def say(value: object, style: str = "", to: Console = out) -> None:
    to.print(text(value, style), soft_wrap=True)


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    """A heading that begins with > is set to the right."""
    grid = Table(box=None, pad_edge=False, header_style="bold", padding=(0, 1), collapse_padding=True)
    for heading in headings:
        grid.add_column(heading.lstrip(">"), justify="right" if heading.startswith(">") else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    return grid


def as_json(value: object, indent: int | None = 2) -> str:
    return to_json(value, indent=indent, ensure_ascii=True).decode()


def print_json(value: object, indent: int | None = 2) -> None:
    print(as_json(value, indent), flush=True)
