import threading
import time

from fleet.errors import HostError, Unreachable
from fleet.ops.parallel import on_each


def test_answers_that_keep_coming_are_waited_for_and_the_silent_are_given_up_on():
    turns, never = [threading.Event() for _ in range(9)], threading.Event()
    turns[0].set()

    def work(item):
        if item == "silent":
            never.wait()
        if item == "broken":
            raise HostError("it is broken")
        turns[item].wait()
        time.sleep(0.4)
        turns[item + 1].set()
        return item

    silent, broken, *rest = on_each(["silent", "broken", *range(8)], work, 3)

    assert isinstance(silent, Unreachable) and str(broken) == "it is broken" and rest == list(range(8))
