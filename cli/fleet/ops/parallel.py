"""Work on many hosts at once. The threads are daemons, so that Ctrl-C never waits for a host."""

import functools
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import TypeVar

from fleet.errors import FleetError, Unreachable

Item = TypeVar("Item")
Result = TypeVar("Result")

Report = Callable[[str, str], None]
"""Takes a host's name and what is happening to it now."""


def in_background(work: Callable[[], Result]) -> Future[Result]:
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def on_each(items: Iterable[Item], work: Callable[[Item], Result], seconds: float) -> list[Result | FleetError]:
    """Each item's result or error, in order. The rest are given up on together, once none has ended for `seconds`."""
    futures, ended = [in_background(functools.partial(work, item)) for item in items], threading.Semaphore(0)
    for future in futures:
        future.add_done_callback(lambda _: ended.release())
    for _ in futures:
        if not ended.acquire(timeout=seconds):
            break
    outcomes: list[Result | FleetError] = []
    for future in futures:
        try:
            outcomes.append(future.result(0))
        except TimeoutError:
            outcomes.append(Unreachable(f"it did not answer within {seconds:.0f} s"))
        except FleetError as error:
            outcomes.append(error)
    return outcomes
