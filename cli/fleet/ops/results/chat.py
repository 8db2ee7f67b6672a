"""`fleet chat`."""

import contextlib
from collections.abc import Callable, Iterator

from fleet.ops.results.runs import Saved
from fleet.ops.results.workbench import Say, Workbench
from fleet.store.fleets import Store
from fleet_node.contract.jobs import Turn


@contextlib.contextmanager
def conversation(store: Store, saved: Saved, say: Say) -> Iterator[Callable[[str, Say], str]]:
    """Yields what takes a question and gives its answer, also piece by piece. An empty one forgets the others."""
    messages: list[dict[str, str]] = []
    with Workbench(store, say).with_torch("chat", saved) as (ask, model, size):

        def reply(question: str, on_piece: Say) -> str:
            pieces: list[str] = []

            def hear(piece: str) -> None:
                pieces.append(piece)
                on_piece(piece)

            messages[:] = [*messages, {"role": "user", "content": question}] if question else []
            ask(Turn(model=model, size=size, messages=messages), hear)
            if question:
                messages.append({"role": "assistant", "content": "".join(pieces)})
            return "".join(pieces)

        say("loading the model")
        reply("", say)
        yield reply
