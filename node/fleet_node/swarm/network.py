"""Carries a pool's messages over hivemind's P2P layer, in a thread of its own.

It uses bare `P2P`, without the DHT (which fails on large values and on clocks that differ) and without relays or NAT
discovery. The daemon listens on loopback, where its host's other nodes and the watcher's bridge call it, and beyond
only if it is its host's door.
"""

import asyncio
import contextlib
import ipaddress
import logging
import socket
import threading
from pathlib import Path

from google.protobuf.wrappers_pb2 import BytesValue
from hivemind.p2p import P2P, P2PContext, PeerID
from hivemind.utils.multiaddr import Multiaddr

from fleet_node.contract import files
from fleet_node.contract.roster import Door
from fleet_node.contract.spec import Members
from fleet_node.swarm.doors import Doors
from fleet_node.swarm.pool import Pool

log = logging.getLogger(__name__)
PROTOCOL = "fleet/exchange/2"
_LOOPBACK, _EVERYWHERE = "127.0.0.1", ("0.0.0.0", "::")
_ROUND_SECONDS = 1.0
_CALL_SECONDS, _KNOCK_SECONDS = 15.0, 4.0
_CALLS_A_ROUND = 3
_Way = Door | tuple[str, int]
"""Or a peer and the loopback port that leads to it."""


def _address(ip: str, port: int) -> Multiaddr:
    return Multiaddr(f"/ip{ipaddress.ip_address(ip).version}/{ip}/tcp/{port}")


def _free_port(ip: str, port: int) -> int | None:
    """The daemon would share a port that is taken, so that each of two nodes got half of the other's calls."""
    family = socket.AF_INET6 if ":" in ip else socket.AF_INET
    with contextlib.suppress(OSError), socket.create_server((ip, port), family=family) as listener:
        return int(listener.getsockname()[1])
    return None


async def _knock(door: Door) -> Multiaddr:
    """The daemon waits longer after each dial that fails, up to minutes, so it dials only what has answered."""
    async with asyncio.timeout(_KNOCK_SECONDS):
        reader, writer = await asyncio.open_connection(door.address, door.port)
        with contextlib.closing(writer):
            await reader.readuntil(b"/multistream/")
            return _address(*writer.get_extra_info("peername")[:2])


class Network:
    def __init__(self, folder: Path, pool: Pool, port: int | None = None) -> None:
        self.port: int | None = None
        self.fault: str | None = None
        self._last_port = port
        self._folder = folder
        self._pool = pool
        self._members = b"", Members()
        self._doors = Doors(pool.peer_id)
        self._addresses: dict[Door, Multiaddr] = {}
        self._closing = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._keep_serving()), name="swarm", daemon=True)

    def __enter__(self) -> "Network":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join(_CALL_SECONDS)

    @property
    def doors_entered(self) -> tuple[str, ...]:
        return tuple(sorted({door.peer_id for door in self._doors.entered}))

    async def _keep_serving(self) -> None:
        while not self._closing.is_set():
            try:
                await self._serve()
            except Exception as error:  # whatever befalls the daemon, the node trains on and tries again
                if not self.fault:
                    log.warning("swarm daemon failed, starting another: %r", error)
                self.fault = "hivemind's daemon does not run here; see `fleet logs`"
                await asyncio.sleep(_ROUND_SECONDS)

    async def _serve(self) -> None:
        """Returns when the daemon should listen elsewhere."""
        # The port of the last start if it is free, so that peers find this node again without being told.
        port = _free_port(_LOOPBACK, self._last_port or 0) or _free_port(_LOOPBACK, 0) or 0
        own_door = self._read_members().own_door
        outer = [_address(ip, own_door) for ip in _EVERYWHERE if own_door and _free_port(ip, own_door)]
        p2p = await P2P.create(
            identity_path=str(self._folder / files.IDENTITY),
            host_maddrs=[_address(_LOOPBACK, port), *outer],
            announce_maddrs=[_address(_LOOPBACK, port)],  # peers are to dial only what they are told
            dht_mode="client",
            auto_nat=False,
            nat_port_map=False,
            use_relay=False,
            check_if_identity_free=False,
            idle_timeout=5,  # a killed node's daemon must be gone before the next start has loaded torch
            startup_timeout=60,
        )
        calls: dict[_Way, asyncio.Task[None]] = {}
        try:
            await p2p.add_protobuf_handler(PROTOCOL, self._answer, BytesValue)
            self.port = self._last_port = port
            self.fault = None
            while not self._closing.is_set():
                await asyncio.wait_for(p2p.get_visible_maddrs(latest=True), _CALL_SECONDS)  # it notices a dead daemon
                members = self._read_members()
                if members.own_door != own_door or (own_door and not outer and _free_port(_EVERYWHERE[0], own_door)):
                    return
                wanted: list[_Way] = [*self._doors.to_call(self._pool.doors), *members.routes.items()]
                for way in [way for way in calls if way not in wanted and calls[way].done()]:
                    del calls[way]
                for way in (way for way in wanted if way not in calls or calls[way].done()):
                    calls[way] = asyncio.create_task(self._call(p2p, way))
                await asyncio.sleep(_ROUND_SECONDS)
        finally:
            for call in calls.values():
                call.cancel()
            await p2p.shutdown()

    def _read_members(self) -> Members:
        with contextlib.suppress(FileNotFoundError):
            if (text := (self._folder / files.MEMBERS).read_bytes()) != self._members[0]:
                self._members = text, Members.model_validate_json(text)
                self._pool.tell(self._members[1])
        return self._members[1]

    async def _answer(self, request: BytesValue, context: P2PContext) -> BytesValue:
        peer = context.remote_id.to_base58()
        return BytesValue(value=self._pool.message_for(peer) if self._pool.receive(peer, request.value) else b"")

    async def _call(self, p2p: P2P, way: _Way) -> None:
        peer, answered = way.peer_id if isinstance(way, Door) else way[0], False
        try:
            if not isinstance(way, Door):
                address = _address(_LOOPBACK, way[1])
            elif way not in self._doors.entered:
                self._addresses[way] = address = await _knock(way)
            else:
                address = self._addresses[way]
            answered = await self._exchange(p2p, peer, address)
        except Exception as error:  # peers come and go; a later round calls again
            log.debug("no exchange with %s: %r", peer, error)
        if not answered:
            self._pool.start_afresh_with(peer)
        if isinstance(way, Door):
            self._doors.note(way, answered)

    async def _exchange(self, p2p: P2P, peer: str, address: Multiaddr) -> bool:
        peer_id = PeerID.from_base58(peer)
        for _ in range(_CALLS_A_ROUND):
            try:
                async with asyncio.timeout(_CALL_SECONDS):
                    await p2p._client.connect(peer_id, [address])  # P2P has no public way to dial after its start
                    request = BytesValue(value=self._pool.message_for(peer))
                    reply = await p2p.call_protobuf_handler(peer_id, PROTOCOL, request, BytesValue)
            except TimeoutError:
                await p2p._client.disconnect(peer_id)  # or a connection that leads nowhere would be used again
                raise
            if not (reply.value and self._pool.receive(peer, reply.value)):
                return False
            if not self._pool.has_business_with(peer):
                break
        return True
