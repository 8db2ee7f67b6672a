"""Takes a job from each line of the input, and answers in lines of `Event` on the descriptor that it is given."""

import os
import sys
from collections.abc import Callable
from typing import TypeVar

from fleet_node.contract.jobs import Event
from fleet_node.contract.value import Value

Job = TypeVar("Job", bound=Value)
Say = Callable[[str], None]


class Refusal(Exception):
    """Its message is for the user."""


def serve(kind: type[Job], work: Callable[[Job, Say], str], bad_input: type[Exception] | None = None) -> None:
    """It ends with its input, or when it next speaks after its caller has gone."""
    events = os.fdopen(int(sys.argv[1]), "w", encoding="utf-8")  # not the output, where libraries print
    os.set_inheritable(events.fileno(), False)

    def send(event: Event) -> None:
        print(event.model_dump_json(), file=events, flush=True)

    for line in sys.stdin.buffer:
        try:
            send(Event(result=work(kind.model_validate_json(line), lambda text: send(Event(text=text)))))
        except Exception as error:
            is_bad_input = bad_input is not None and isinstance(error, bad_input)
            is_for_user = is_bad_input or isinstance(error, Refusal | OSError)
            text = str(error) if is_for_user else f"{type(error).__name__}: {error}"
            send(Event(error=text.encode(errors="replace").decode(), is_bad_input=is_bad_input))
