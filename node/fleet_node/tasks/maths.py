"""GSM8K and DAPO-Math-17k. math-verify says whether the final answer is right."""

import contextlib
import os
import queue
import re
import subprocess
import sys
import time
import weakref
from pathlib import Path
from typing import ClassVar

from fleet_node.sandbox.channel import Channel, Failed
from fleet_node.tasks.listed import QUESTION, Dropped, ListedTask
from fleet_node.tasks.rows import HubSet, field, text_of
from fleet_node.tasks.task import Problem, Row, SlowTask

_ANSWER = ("answer", "ground_truth", "reward_model", "solution")
_FINAL_LINE = re.compile(r"^(?:####|A:)(.*)\Z", re.MULTILINE)
_DAPO_WRAPPING = re.compile(r"\ASolve the following math problem step by step\..*\n|\nRemember to put your answer .*\Z")
_INSTRUCTION = "\n\nThink briefly, then put the final answer in \\boxed{}."
_START_SECONDS, _PATIENCE_SECONDS = 300, 60
_LONGEST_ENDING = 8000


def _end(channel: Channel, process: subprocess.Popen[bytes]) -> None:
    channel.close()
    process.kill()
    process.wait()


class _Checker:
    """A process of its own, because an answer such as 9^9^9^9 can take any amount of time and memory."""

    def __init__(self) -> None:
        self.channel = Channel()
        variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
        with self.channel.theirs as theirs:
            command = [sys.executable, "-P", "-m", "fleet_node.tasks.maths_checker"]
            self.process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=theirs.fileno(), env=variables)
        self.end = weakref.finalize(self, _end, self.channel, self.process)
        try:
            self.channel.hear(time.monotonic() + _START_SECONDS)
        except Failed:
            raise RuntimeError("math-verify does not start; the log says why") from None


class Maths(ListedTask, SlowTask):
    heading: ClassVar = (*QUESTION, *_ANSWER)
    _idle: ClassVar[queue.SimpleQueue[_Checker]] = queue.SimpleQueue()

    def from_row(self, row: Row) -> Problem:
        question, answer = _DAPO_WRAPPING.sub("", text_of(field(row, QUESTION))).strip(), field(row, _ANSWER)
        answer = text_of(answer.get("ground_truth") if isinstance(answer, dict) else answer)
        answer = final[1].strip() if (final := _FINAL_LINE.search(answer)) else answer
        if not (question and answer):
            raise Dropped("empty")
        return Problem(0, question + _INSTRUCTION, {"answer": answer})

    def reward(self, problem: Problem, completion: str) -> float:
        checker, pair = self._checker(), [problem.columns["answer"], completion[-_LONGEST_ENDING:]]
        try:
            is_right = checker.channel.ask(pair, time.monotonic() + _PATIENCE_SECONDS)
        except Failed:
            checker.end()
            return 0.0
        self._idle.put(checker)
        return float(is_right)

    def _checker(self) -> _Checker:
        with contextlib.suppress(queue.Empty):
            if (checker := self._idle.get_nowait()).process.poll() is None:
                return checker
        return _Checker()


class Gsm8k(Maths):
    hub_sets: ClassVar = [HubSet("openai/gsm8k", "main")]


class DapoMath(Maths):
    hub_sets: ClassVar = [HubSet("open-r1/DAPO-Math-17k-Processed", "en")]
