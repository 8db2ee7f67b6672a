"""Peers without models over real hivemind, on loopback and between hosts with firewalls."""

import asyncio
import contextlib
import socket

import psutil
import pytest
from google.protobuf.wrappers_pb2 import BytesValue
from hivemind.p2p import P2P, PeerID
from hivemind.utils.multiaddr import Multiaddr

from fleet_node.contract.roster import DOOR_PORT, Door
from fleet_node.contract.spec import Members
from fleet_node.swarm import network
from tests.rig.hosts import SHUT
from tests.rig.peers import Peer, group
from tests.rig.tools import until


def daemon_of(peer):
    [daemon] = [child for child in psutil.Process().children() if f"{peer.folder}/" in " ".join(child.cmdline())]
    return daemon


def until_each_hears(listeners, authors):
    """By groups that are published from now on."""
    fresh, unheard = set(), {(one.id, author.id) for one in listeners for author in authors if author is not one}

    def all_have():
        fresh.update(author.publish() for author in authors)
        for one in listeners:
            unheard.difference_update((one.id, by) for by, its in one.pool.take() if its.problem_id in fresh)
        return not unheard

    until(all_have, "fresh groups have gone round")


@pytest.fixture
def pair(tmp_path):
    with Peer(tmp_path / "a") as a, Peer(tmp_path / "b") as b:
        b.tell(members := Members(peer_ids={a.id, b.id}))
        a.tell(members.but(routes={b.id: until(lambda: b.network.port, "the daemon listens")}))
        yield a, b


def test_groups_cross_hivemind_both_ways_and_again_after_its_daemon_is_killed(pair):
    a, b = pair
    b.pool.publish(large := group(2, text="x" * 50_000))
    assert until(a.pool.take, "the caller has a group") == [(b.id, large)]
    assert {one.laddr.ip for one in daemon_of(b).net_connections("tcp") if one.status == "LISTEN"} == {"127.0.0.1"}
    daemon_of(b).kill()
    until_each_hears(pair, pair)


def test_a_stranger_gets_no_answer_and_its_noise_stops_nothing(pair):
    _, b = pair

    async def call(*messages):
        quiet = {"dht_mode": "client", "auto_nat": False, "nat_port_map": False, "use_relay": False}
        p2p, target = await P2P.create(**quiet), PeerID.from_base58(b.id)
        try:
            await p2p._client.connect(target, [Multiaddr(f"/ip4/127.0.0.1/tcp/{b.network.port}")])
            calls = (
                p2p.call_protobuf_handler(target, network.PROTOCOL, BytesValue(value=m), BytesValue) for m in messages
            )
            return [(await one).value for one in calls]
        finally:
            await p2p.shutdown()

    with socket.create_connection(("127.0.0.1", b.network.port)) as raw:
        raw.sendall(b"\xff" * 1000)
        assert asyncio.run(call(b"{}", b"\xff", b" " * 1_900_000)) == [b""] * 3
        until_each_hears(pair, pair)
    assert b.pool.refusals_by_peer() == {"strangers": {"non-member": 1, "malformed": 1, "oversized": 1}}


@pytest.fixture
def spread(rig, tmp_path):
    """Peers on hosts of one network. All but the first `doors` have their ports shut."""

    def spread(count, doors):
        hosts = [first := rig.start(bare=True), *(rig.start(bare=True, beside=first) for _ in range(count - 1))]
        peers = [Peer(tmp_path / str(n), host) for n, host in enumerate(hosts)]
        every = [Door(peer_id=peer.id, address=peer.host.inner_address, port=DOOR_PORT) for peer in peers]
        for peer in peers:
            peer.tell(Members(peer_ids={one.id for one in peers}, doors=every, own_door=DOOR_PORT))
        for host in hosts[doors:]:
            host.firewall(*SHUT)
        return peers

    return spread


def test_a_partition_heals_and_the_loss_of_the_first_peer_splits_nothing(spread):
    peers = first, second, third, shut, also_shut = spread(5, doors=3)
    with contextlib.ExitStack() as stack:
        for peer in peers:
            stack.enter_context(peer)
        until_each_hears(peers, peers)
        assert not {shut.id, also_shut.id} & {door for peer in peers for door in peer.network.doors_entered}

        left, right = [first, shut], [second, third, also_shut]
        for side, other in [(left, right), (right, left)]:
            for peer in side:
                rules = [f"ip saddr {one.host.inner_address} drop" for one in other]
                peer.host.firewall(*rules, *SHUT * (peer in (shut, also_shut)))
        until(lambda: not first.network.doors_entered and first.id not in third.network.doors_entered, "it is felt")
        apart = first.publish()
        until_each_hears(right, right), until_each_hears(left, left)
        assert not any(f'"problem_id":{apart}'.encode() in held[0].body for held in list(second.pool._held.values()))

        for peer in peers:
            peer.host.firewall(*SHUT * (peer in (shut, also_shut)))
        until_each_hears(peers, peers)

        first.host.firewall("drop")
        first.network._closing.set()
        daemon_of(first).kill()
        until_each_hears(peers[1:], peers[1:])


def test_200_cold_starts_in_a_row_all_join(spread, monkeypatch):
    monkeypatch.setattr(network, "_ROUND_SECONDS", 0.1)
    door, caller = spread(2, doors=1)
    caller.tell(Members.model_validate_json((caller.folder / "members.json").read_bytes()).but(own_door=None))
    joins = 0
    for _ in range(10):
        with door:
            for _ in range(20):
                door.publish()
                with caller:
                    joins += until(caller.authors, "it has joined", 60) == {door.id}
    assert joins == 200
