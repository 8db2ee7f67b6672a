"""Answers each line `[expected, completion]` with true or false, and is killed by the kernel if that takes too long."""

import functools
import json
import logging
import resource
import signal
import sys
from typing import Any

import math_verify

CPU_SECONDS = 3
_MEMORY_BYTES = 2 * 2**30


@functools.lru_cache(maxsize=256)
def _expected(answer: str) -> Any:
    is_marked = "$" in answer or "\\boxed" in answer
    return math_verify.parse(answer if is_marked else f"${answer}$", parsing_timeout=None)


def is_right(answer: str, completion: str) -> bool:
    found = math_verify.parse(completion, parsing_timeout=None)
    return bool(math_verify.verify(_expected(answer), found, timeout_seconds=None))


def main() -> None:
    logging.disable()  # its own time limit is off, and it would say so
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    print(json.dumps(is_right("\\frac{1}{2}", "It is $\\boxed{0.5}$.")), flush=True)  # this builds its parser
    for line in sys.stdin.buffer:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        print(json.dumps(is_right(*json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
