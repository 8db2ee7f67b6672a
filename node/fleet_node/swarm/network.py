"""Carries a pool's messages over hivemind's P2P layer, in a thread of its own.

It uses bare `P2P`, without the DHT (which fails on large values and on clocks that differ) and without relays or NAT
discovery. The daemon listens on loopback; the watcher carries connections between hosts.
"""

import asyncio
import contextlib
import logging
import socket
import threading
from pathlib import Path

from google.protobuf.wrappers_pb2 import BytesValue
from hivemind.p2p import P2P, P2PContext, PeerID
from hivemind.utils.multiaddr import Multiaddr

from fleet_node.contract import files
from fleet_node.contract.spec import Members
from fleet_node.swarm.pool import Pool

log = logging.getLogger(__name__)
PROTOCOL = "fleet/exchange/1"
_ROUND_SECONDS = 1.0
_CALL_SECONDS = 15.0


def _loopback(port: int) -> Multiaddr:
    return Multiaddr(f"/ip4/127.0.0.1/tcp/{port}")


def _free_port(preferred: int | None) -> int:
    """The port of the last start if it is free, so that peers find this node again without being told."""
    with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", preferred or 0)) as listener:
        return int(listener.getsockname()[1])
    return 0


class Network:
    def __init__(self, folder: Path, pool: Pool, port: int | None = None) -> None:
        self.port: int | None = None
        self._last_port = port
        self._folder = folder
        self._pool = pool
        self._closing = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._keep_serving()), name="swarm", daemon=True)

    def __enter__(self) -> "Network":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join(_CALL_SECONDS)

    async def _keep_serving(self) -> None:
        while not self._closing.is_set():
            try:
                await self._serve()
            except Exception as error:  # whatever befalls the daemon, the node trains on and tries again
                log.warning("swarm daemon failed, starting another: %r", error)
                await asyncio.sleep(_ROUND_SECONDS)

    async def _serve(self) -> None:
        p2p = await P2P.create(
            identity_path=str(self._folder / files.IDENTITY),
            host_maddrs=[_loopback(_free_port(self._last_port))],
            dht_mode="client",
            auto_nat=False,
            nat_port_map=False,
            use_relay=False,
            check_if_identity_free=False,
            idle_timeout=5,  # a killed node's daemon must be gone before the next start has loaded torch
            startup_timeout=60,
        )
        calls: dict[str, asyncio.Task[None]] = {}
        try:
            await p2p.add_protobuf_handler(PROTOCOL, self._answer, BytesValue)
            while not self._closing.is_set():
                # Asking for the address also notices a dead daemon.
                addresses = await asyncio.wait_for(p2p.get_visible_maddrs(latest=True), _CALL_SECONDS)
                self.port = self._last_port = int(addresses[0]["tcp"])
                members = self._read_members()
                self._pool.members, self._pool.roles = members.peer_ids, members.roles
                for peer, port in members.routes.items():
                    if peer not in calls or calls[peer].done():
                        calls[peer] = asyncio.create_task(self._call(p2p, peer, port))
                await asyncio.sleep(_ROUND_SECONDS)
        finally:
            for call in calls.values():
                call.cancel()
            await p2p.shutdown()

    def _read_members(self) -> Members:
        try:
            return Members.model_validate_json((self._folder / files.MEMBERS).read_bytes())
        except FileNotFoundError:
            return Members()

    async def _answer(self, request: BytesValue, context: P2PContext) -> BytesValue:
        peer = context.remote_id.to_base58()
        return BytesValue(value=self._pool.message_for(peer) if self._pool.receive(peer, request.value) else b"")

    async def _call(self, p2p: P2P, peer: str, port: int) -> None:
        peer_id = PeerID.from_base58(peer)
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                await p2p._client.connect(peer_id, [_loopback(port)])  # P2P has no public way to dial after its start
                request = BytesValue(value=self._pool.message_for(peer))
                reply = await p2p.call_protobuf_handler(peer_id, PROTOCOL, request, BytesValue)
        except Exception as error:  # peers come and go; the next round calls again
            log.debug("no exchange with %s: %r", peer, error)
            return
        if reply.value:
            self._pool.receive(peer, reply.value)
