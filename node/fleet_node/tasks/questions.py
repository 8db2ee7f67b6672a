"""The user's own table of questions and answers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import ClassVar

from fleet_node.tasks import answers
from fleet_node.tasks.listed import QUESTION, Dropped, ListedTask
from fleet_node.tasks.rows import Placed, field, text_of
from fleet_node.tasks.task import BadTask, Problem, Row

_ASKED = (*QUESTION, "questions", "input", "q")
_ANSWER = ("answer", "answers", "solution", "target", "output", "a")
_PLAIN = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,3})?", re.ASCII)
_GROUPED = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?![\d,]\d|\d)", re.ASCII)
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+", re.ASCII)
_EITHER = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
_ANNOUNCED = re.compile(r"\\boxed\{|\banswer(?: is\b:?|:)")
_ORNAMENT = " \n.!*`\"'${}"


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("\N{MINUS SIGN}", "-")


def _ungrouped(text: str) -> str:
    return _GROUPED.sub(lambda number: number[0].replace(",", ""), text)


def _has_decimal_comma(answer: str) -> bool:
    return bool(_DECIMAL_COMMA.fullmatch(_ungrouped(answer)))


def _bare(text: str) -> str:
    return " ".join(text.split()).strip(_ORNAMENT) or text.strip()


def is_right(completion: str, expected: str) -> bool:
    """A number must be the last one. Other text must be the whole answer, so a list of guesses earns nothing."""
    text, expected = _folded(answers.tagged(completion) or completion).strip(), _folded(expected)
    last_line = text.rpartition("\n")[2]
    if _bare(expected) in map(_bare, (text, last_line, _ANNOUNCED.split(last_line)[-1])):
        return True
    number = expected.replace(",", ".") if _has_decimal_comma(expected) else _ungrouped(expected.removeprefix("$"))
    return bool(_PLAIN.fullmatch(number)) and answers.ends_with_number(_ungrouped(text), number)


class Questions(ListedTask):
    heading: ClassVar = (*_ASKED, *_ANSWER)

    def from_row(self, row: Row) -> Problem:
        question, answer = text_of(field(row, _ASKED)), text_of(field(row, _ANSWER))
        if not (question and answer):
            raise Dropped("empty")
        return Problem(0, unicodedata.normalize("NFC", question), {"answer": answer})

    def reward(self, problem: Problem, completion: str) -> float:
        return float(is_right(completion, problem.columns["answer"]))

    def gather(self, found: Iterable[tuple[Placed, bool | None]]) -> tuple[list[Row], Counter[str]]:
        listed, dropped = super().gather(found)
        given = [one["columns"]["answer"] for one in listed]
        if (comma := next(filter(_has_decimal_comma, given), None)) and (
            odd := next(filter(_EITHER.fullmatch, given), None)
        ):
            raise BadTask(f"beside the answer {comma}, {odd} could be a fraction or thousands; use decimal points only")
        return listed, dropped
