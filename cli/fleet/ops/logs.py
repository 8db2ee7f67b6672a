"""Nodes' logs as lines: from their hosts, or from what was kept when they stopped."""

import functools
import queue
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from fleet.errors import FleetError
from fleet.model import Node
from fleet.ops.identities import find_node
from fleet.ops.machine import Machine
from fleet.ops.parallel import in_background
from fleet.ops.placement import recent_log
from fleet.store.fleets import Store

_MAX_LINE_BYTES = 16 * 1024


@dataclass(frozen=True)
class Line:
    node: str
    text: str
    is_error: bool = False
    """The text is fleet's own, and says why the log cannot be read."""


def choose_nodes(store: Store, names: Sequence[str]) -> list[Node]:
    """Each name is a node's or a host's. Without any: the nodes that are placed, or else all."""
    store.fleet()
    if not names:
        return [node for node in store.nodes.all() if node.placement] or store.nodes.all()
    return [node for name in names for node in store.nodes_on(name) or [find_node(store, name)]]


def read_logs(store: Store, nodes: Sequence[Node], count: int, follow: bool) -> Iterator[Line]:
    """Followed logs are mixed as they arrive; the others come node by node."""
    shared: queue.Queue[Line | None] = queue.Queue(maxsize=1000)
    queues = [shared if follow else queue.Queue() for _ in nodes]

    def read(node: Node, lines: queue.Queue[Line | None]) -> None:
        try:
            for text in _split(_chunks(store, node, count, follow)):
                lines.put(Line(node.name, text))
        except FleetError as error:
            lines.put(Line(node.name, str(error), is_error=True))
        finally:
            lines.put(None)

    readers = [in_background(functools.partial(read, *pair)) for pair in zip(nodes, queues, strict=True)]
    for lines in queues:
        yield from iter(lines.get, None)
    for reader in readers:
        reader.result()


def _chunks(store: Store, node: Node, count: int, follow: bool) -> Iterator[bytes]:
    if node.placement and (host := store.hosts.get(node.placement.host)):
        with Machine(store, host) as machine:
            if follow:
                yield from machine.runtime(node.placement.runtime).logs(machine.folder(node), count, follow=True)
            else:
                yield recent_log(machine, node, count)
    elif count and (kept := store.paths.last_log(node.name)).exists():
        yield from kept.read_bytes().splitlines(keepends=True)[-count:]


def _split(chunks: Iterable[bytes]) -> Iterator[str]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        if len(rest) > _MAX_LINE_BYTES:
            lines, rest = [*lines, rest], b""
        yield from (line.decode(errors="replace").rstrip("\r") for line in lines)
    if rest:
        yield rest.decode(errors="replace")
