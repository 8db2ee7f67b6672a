"""A loopback port here that leads to a loopback port of a host."""

import contextlib
import re
import socket
import threading
from collections.abc import Callable, Sequence
from typing import Self

from fleet.errors import BadInput, FleetError, Unreachable
from fleet.hosts import relay
from fleet.hosts.link import Link, Pipe, hang_up, serve
from fleet.model import Host
from fleet.ops import choosing
from fleet.ops.machine import Machine
from fleet.store.fleets import Store

PORTS = re.compile(r"(?:([0-9]{1,5}):)?([0-9]{1,5})")


def chosen_ports(store: Store, words: Sequence[str]) -> tuple[Host, list[str], bool]:
    """From `[HOST] [PORT]`: the host, its ports, and whether those are a workload's own."""
    if len(words) > 2:
        raise BadInput("expected a host and one port, such as `fleet tunnel octa-1 3000`")
    if len(words) == 2 or (words and (PORTS.fullmatch(words[0]) or not store.fleet().settings.workload)):
        return choosing.one_host(store, words[0] if words[1:] else None), [words[-1]], False
    copies = [node for node in choosing.nodes(store, words) if node.copy_spec and node.copy_spec.ports]
    if len(copies) != 1 or not (spec := copies[0].copy_spec):
        names = ", ".join(node.name for node in copies)
        raise BadInput(f"name one of {names}" if copies else "name a port, as in `fleet tunnel octa-1 3000`")
    return choosing.one_host(store, copies[0].name), [*map(str, spec.ports)], True


def listen_for(ports: str) -> tuple[socket.socket, int]:
    """The port here, and the number of the host's. Unless one is asked for, it has the same number if that is free."""
    match = PORTS.fullmatch(ports)
    if not match or int(match[1] or 0) > 65535 or not 0 < (remote := int(match[2])) < 65536:
        raise BadInput(f"{ports!r} is not a port: expected 3000, or 8080:3000 for port 3000 there on 8080 here")
    if not match[1]:
        with contextlib.suppress(OSError):
            return socket.create_server(("127.0.0.1", remote)), remote
    try:
        return socket.create_server(("127.0.0.1", int(match[1] or 0))), remote
    except OSError as error:
        raise BadInput(f"cannot open port {match[1]} here: {error.strerror}") from error


class Tunnel:
    """It logs in again when its connection is lost."""

    def __init__(
        self, store: Store, host: Host, listener: socket.socket, remote: int, warn: Callable[[str], None]
    ) -> None:
        self._store, self._host, self._remote, self._warn = store, host, remote, warn
        self._listener, self._lock = listener, threading.Lock()
        self._machine = Machine(store, host)
        serve(self._listener, self._carry)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        hang_up(self._listener)
        self._machine.link.close()

    def _carry(self, caller: Pipe) -> None:
        with contextlib.closing(caller):
            try:
                try:
                    relay.carry(caller, link := self._machine.link, self._remote)
                except Unreachable:
                    relay.carry(caller, self._other_than(link), self._remote)
            except FleetError as error:
                self._warn(f"{self._host.name}: {error}")

    def _other_than(self, lost: Link) -> Link:
        with self._lock:
            if self._machine.link is lost:
                lost.close()
                self._machine = Machine(self._store, self._store.hosts.get(self._host.name) or self._host)
            return self._machine.link
