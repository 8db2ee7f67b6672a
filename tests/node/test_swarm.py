import contextlib

import psutil
import pytest

from fleet_node.contract.spec import Members
from fleet_node.swarm.messages import Envelope, Exchange, SharedGroup, SharedRollout
from fleet_node.swarm.network import Network
from fleet_node.swarm.pool import Pool
from tests.builders import IDENTITIES
from tests.rig.tools import until

MEMBERS = frozenset(identity.peer_id for identity in IDENTITIES[:3])


def group(problem_id=1, task="arithmetic", text="1"):
    return SharedGroup(task=task, problem_id=problem_id, rollouts=[SharedRollout(text=text, finished=True)] * 2)


@pytest.fixture
def pools():
    """The last is not a member."""
    pools = [Pool(identity, "arithmetic") for identity in IDENTITIES]
    for pool in pools:
        pool.members = MEMBERS
    return pools


def send(sender, receiver):
    return receiver.receive(sender.peer_id, sender.message_for(receiver.peer_id))


def test_a_group_is_passed_on_and_taken_once(pools):
    a, b, c, _ = pools
    a.publish(group())
    for sender, receiver in [(a, b), (b, c), (a, c), (c, a)]:
        send(sender, receiver)
    assert (c.take(), c.take(), a.take()) == (group(), None, None)
    assert Exchange.model_validate_json(a.message_for(c.peer_id)).envelopes == []


def test_another_tasks_group_is_passed_on_but_not_trained_on(pools):
    a, b, c, _ = pools
    a.publish(group(task="reasoning"))
    send(a, b)
    assert b.take() is None and Exchange.model_validate_json(b.message_for(c.peer_id)).envelopes


def test_strangers_forgeries_and_noise_are_counted(pools):
    a, b, _, stranger = pools
    body = group().model_dump_json().encode()
    envelopes = [
        Envelope.seal(body, IDENTITIES[3]),
        Envelope.seal(body, IDENTITIES[0]).but(body=group(2).model_dump_json().encode()),
        Envelope.seal(b"{}", IDENTITIES[0]),
    ]
    assert not send(stranger, b)
    assert not b.receive(a.peer_id, b"\xff")
    assert b.receive(a.peer_id, Exchange(known=[], envelopes=envelopes).model_dump_json().encode())
    assert b.take() is None
    assert b.refusals() == {"non-member": 2, "forged": 1, "malformed": 2}


def test_a_message_fits_one_call_however_much_is_held(pools):
    for problem_id in range(100):
        pools[0].publish(group(problem_id, text="x" * 60_000))
    assert 2**19 < len(pools[0].message_for("anyone")) < 2 * 2**20


def test_groups_cross_hivemind_both_ways_and_again_after_its_daemon_is_killed(pools, tmp_path):
    a, b, *_ = pools
    with contextlib.ExitStack() as stack:
        networks = []
        for name, identity, pool in zip("ab", IDENTITIES, (a, b), strict=False):
            (tmp_path / name).mkdir()
            (tmp_path / name / "identity.key").write_bytes(identity.file_bytes)
            networks.append(stack.enter_context(Network(tmp_path / name, pool)))
        port = until(lambda: networks[1].port, "the daemon listens")
        (tmp_path / "b/members.json").write_text(Members(peer_ids=MEMBERS).model_dump_json())
        (tmp_path / "a/members.json").write_text(Members(peer_ids=MEMBERS, routes={b.peer_id: port}).model_dump_json())

        a.publish(group(1))
        b.publish(group(2, text="x" * 50_000))
        assert until(b.take, "the called node has a group").problem_id == 1
        assert until(a.take, "the caller has a group").problem_id == 2

        [daemon] = [child for child in psutil.Process().children() if str(tmp_path / "b") in " ".join(child.cmdline())]
        daemon.kill()
        a.publish(group(3))
        assert until(b.take, "a new daemon carries groups").problem_id == 3
