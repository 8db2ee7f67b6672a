"""What a program's output means: a question to answer, progress, a number, or a reason to restart it."""

import contextlib
import math
import re

from fleet_node.contract.program import Program

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[()][0-9A-Z]|[=>78])")
_LONGEST_LINE = 8192


def _folded(text: str) -> str:
    return " ".join(_ESCAPES.sub("", text).casefold().split())


class Reader:
    """For one start of the program."""

    def __init__(self, program: Program) -> None:
        self._program, self._line, self._unanswered = program, "", ""
        self._last_progress: tuple[str, ...] | None = None
        self.numbers: dict[str, float] = {}
        self.advances = 0
        self.fatal_line: str | None = None

    def reply_to(self, output: str) -> str | None:
        """The answer, if a question has come since the last one."""
        if not self._program.answers:
            return None
        asked = _folded(text := self._unanswered + output)
        # Of two that end together, the longer says more.
        found = [
            (at + len(question), len(question), answer)
            for question, answer in ((_folded(key), value) for key, value in self._program.answers.items())
            if (at := asked.rfind(question)) >= 0
        ]
        self._unanswered = "" if found else text[-_LONGEST_LINE:]
        return max(found)[-1] if found else None

    def lines(self, output: str, is_paused: bool) -> list[str]:
        """Those that are complete, or that the program has left open while it waits. Each is also taken in."""
        *lines, self._line = re.split(r"[\r\n]+", self._line + output)
        if is_paused or len(self._line) > _LONGEST_LINE:
            lines, self._line = [*lines, self._line], ""
        lines = [line for line in (_ESCAPES.sub("", line).rstrip() for line in lines) if line]
        for line in lines:
            self._take_in(line[:_LONGEST_LINE])
        return lines

    def _take_in(self, line: str) -> None:
        program = self._program
        if any(re.search(pattern, line) for pattern in program.restart_on):
            self.fatal_line = self.fatal_line or line
        if program.progress and (found := re.search(program.progress, line)):
            self.advances += not found.groups() or found.groups() != self._last_progress
            self._last_progress = found.groups()
        for name, pattern in program.numbers.items():
            with contextlib.suppress(ValueError):
                if (found := re.search(pattern, line)) and math.isfinite(number := _number(found[1] or "")):
                    self.numbers[name] = number


def _number(text: str) -> float:
    return float(re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", text.rstrip(".,")))
