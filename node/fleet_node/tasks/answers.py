"""Finding the answer in a completion."""

import re
import textwrap
from decimal import Decimal

from fleet_node.tasks import syntax

_NUMBER = re.compile(r"(?:(?<![\d)])-)?\d+(?:\.\d+)?", re.ASCII)
_DEFINES = re.compile(r"^(?:def |class |import |from \S+ import )", re.MULTILINE)
_BARE_CODE = re.compile(r"(?:(?:[ \t#@]|def |class |import |from \S+ import |[\w.\[\], ]+= ).*\n|\n)+")
_PYTHON = ("", "py", "py3", "python", "python3")


def ends_with_number(text: str, expected: int | str | Decimal) -> bool:
    numbers = _NUMBER.findall(text)
    return bool(numbers) and Decimal(numbers[-1]) == Decimal(expected)


def tagged(text: str) -> str | None:
    before, closed, _ = text.rpartition("</answer>")
    _, opened, answer = before.rpartition("<answer>")
    return answer.strip() if opened and closed else None


def python_blocks(text: str) -> list[str]:
    """The last may lack its closing fence."""
    blocks = []
    for inside in text.replace("\r\n", "\n").split("```")[1::2]:
        language, _, body = inside.partition("\n")
        if language.strip().lower() in _PYTHON:
            blocks.append(textwrap.dedent(body) if body.lstrip("\n")[:1].isspace() else body)
    return blocks


def definitions(text: str) -> str:
    """The code of an answer that defines functions. Blocks that only show a use are left out, and so is prose."""
    if blocks := [block for block in python_blocks(text) if _DEFINES.search(block)]:
        return "\n".join(blocks)
    start = _DEFINES.search(text := text.replace("\r\n", "\n") + "\n")
    amid_prose = start and not syntax.parse(text) and _BARE_CODE.match(text, start.start())
    return amid_prose[0] if amid_prose else text


def program(text: str) -> str:
    """The last block that prints, so that a sample of output is not taken for it."""
    blocks = python_blocks(text) or [text]
    return next((block for block in reversed(blocks) if re.search(r"print|write", block)), blocks[0])
