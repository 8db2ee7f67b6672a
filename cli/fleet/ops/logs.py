"""Nodes' logs as lines: from their hosts, or from what was kept when they stopped."""

import functools
import queue
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fleet.errors import FleetError
from fleet.hosts.link import lines_of
from fleet.hosts.supervisor import LOG, SupervisorRuntime
from fleet.model import Node
from fleet.ops.machine import Machine
from fleet.ops.parallel import in_background
from fleet.ops.placement import recent_log
from fleet.store.fleets import Store


@dataclass(frozen=True)
class Line:
    node: str
    text: str
    is_error: bool = False
    """The text is fleet's own, and says why the log cannot be read."""


def read_logs(store: Store, nodes: Sequence[Node], count: int, follow: bool) -> Iterator[Line]:
    """Followed logs are mixed as they arrive; the others come node by node."""
    batches: dict[str, list[Node]] = {}
    for node in nodes:  # sshd allows ten sessions on a connection, and a gateway's are shared with the watcher
        host = store.hosts.get(node.placement.host) if node.placement else None
        is_shared = host and host.rental and host.rental.offer.login == "gateway"
        batches.setdefault(f"host {host.name}" if host and is_shared else node.name, []).append(node)
    shared: queue.Queue[Line | None] = queue.Queue(maxsize=1000)
    queues = [shared if follow else queue.Queue() for _ in batches]

    def read(batch: list[Node], lines: queue.Queue[Line | None]) -> None:
        try:
            together = follow and len(batch) > 1
            for line in _follow_all(store, batch, count) if together else _each(store, batch, count, follow):
                lines.put(line)
        except FleetError as error:
            lines.put(Line(", ".join(node.name for node in batch), str(error), is_error=True))
        finally:
            lines.put(None)

    readers = [in_background(functools.partial(read, *pair)) for pair in zip(batches.values(), queues, strict=True)]
    for lines in queues:
        yield from iter(lines.get, None)
    for reader in readers:
        reader.result()


def _each(store: Store, nodes: Sequence[Node], count: int, follow: bool) -> Iterator[Line]:
    return (Line(node.name, text) for node in nodes for text in lines_of(_chunks(store, node, count, follow)))


def _follow_all(store: Store, nodes: Sequence[Node], count: int) -> Iterator[Line]:
    """The nodes of one rental, in one session."""
    assert nodes[0].placement
    if (host := store.hosts.get(nodes[0].placement.host)) is None:
        return
    with Machine(store, host) as machine:
        headings, name = {f"{node.placement_name}/{LOG} <==": node.name for node in nodes}, nodes[0].name
        chunks = SupervisorRuntime(machine.link).logs_of_all([machine.folder(node) for node in nodes], count, True)
        for text in filter(None, lines_of(chunks)):
            if text.startswith("==> ") and (heading := "/".join(text.split("/")[-2:])) in headings:
                name = headings[heading]
            else:
                yield Line(name, text)


def _chunks(store: Store, node: Node, count: int, follow: bool) -> Iterator[bytes]:
    if node.placement and (host := store.hosts.get(node.placement.host)):
        with Machine(store, host) as machine:
            if follow:
                yield from machine.runtime(node.placement.runtime).logs(machine.folder(node), count, follow=True)
            else:
                yield recent_log(machine, node, count)
    elif count and (kept := store.paths.last_log(node.name)).exists():
        yield from kept.read_bytes().splitlines(keepends=True)[-count:]
