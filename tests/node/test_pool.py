"""What passes between pools, with no network."""

import json
import random
import secrets

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet_node.contract.roster import Door, Roster
from fleet_node.contract.signing import public_half, sign
from fleet_node.contract.spec import Members
from fleet_node.swarm import guard
from fleet_node.swarm.messages import MAX_MESSAGE_BYTES, Envelope, Exchange
from fleet_node.swarm.pool import Pool
from tests.builders import IDENTITIES
from tests.rig import fuzzing
from tests.rig.peers import group, talk

IDS = [identity.peer_id for identity in IDENTITIES]


def make_pools():
    """The last is not a member."""
    pools = [Pool(identity, "arithmetic") for identity in IDENTITIES]
    for pool in pools:
        pool.tell(Members(peer_ids=frozenset(IDS[:3])))
        pool.appetite = 8
    return pools


@pytest.fixture
def pools():
    return make_pools()


def problems(pool):
    return [shared.problem_id for _, shared in pool.take()]


def test_a_group_is_passed_on_and_taken_once(pools):
    a, b, c, _ = pools
    a.publish(group())
    talk(a, b), talk(b, c)
    assert c.take() == [(a.peer_id, group())]
    talk(a, c), talk(b, c)
    assert c.take() == a.take() == [] and not any(pool.refusals() for pool in pools)


def test_another_tasks_group_is_passed_on_but_not_trained_on(pools):
    a, b, *_ = pools
    (c := Pool(IDENTITIES[2], "reasoning")).tell(Members(peer_ids=frozenset(IDS)))
    c.appetite = 1
    a.publish(group(task="reasoning"))
    talk(a, b), talk(b, c)
    assert b.take() == [] and problems(c) == [1]


def test_a_node_takes_in_the_freshest_and_no_more_than_it_can_train_on(pools):
    a, b, *_ = pools
    b.appetite = 3
    for problem_id in range(20):
        a.publish(group(problem_id))
    talk(a, b), talk(a, b)
    assert sorted(problems(b)) == [17, 18, 19]


def test_a_member_that_wants_nothing_still_carries_for_one_that_does(pools):
    a, b, c, _ = pools
    b.appetite = 0
    a.publish(group())
    talk(c, b), talk(b, a), talk(b, c)
    assert problems(c) == [1]


def test_one_that_offers_and_never_sends_starves_nobody(pools):
    a, b, c, _ = pools
    talk(c, b)
    b.receive(a.peer_id, Exchange(groups=[secrets.token_hex(8) for _ in range(200)]).model_dump_json().encode())
    b.message_for(a.peer_id)
    c.publish(group())
    talk(c, b)
    assert problems(b) == [1]


def test_each_kind_of_bad_message_is_counted_against_whoever_is_to_blame(pools):
    a, b, c, stranger = pools
    body = group().model_dump_json().encode()
    good, forged = (sealed := Envelope.seal(body, IDENTITIES[2])), sealed.but(body=body.replace(b"1", b"2"))
    fuzzing.press(a.peer_id, b, [Envelope.seal(body, IDENTITIES[3]), forged, Envelope.seal(b"{}", IDENTITIES[2]), good])
    assert b.receive(a.peer_id, Exchange(envelopes=[good, good.but(signature=b"")]).model_dump_json().encode())
    assert not b.receive(a.peer_id, b"\xff") and not b.receive(a.peer_id, b" " * (MAX_MESSAGE_BYTES + 1))
    assert not b.receive(stranger.peer_id, stranger.message_for(b.peer_id))
    assert b.take() == [(c.peer_id, group())]
    assert b.refusals_by_peer() == {
        a.peer_id: dict.fromkeys(["non-member", "forged", "replayed", "unasked", "malformed", "oversized"], 1),
        c.peer_id: {"malformed": 1},
        "strangers": {"non-member": 1},
    }


def test_a_flood_is_cut_off_and_the_others_are_still_heard(pools, monkeypatch):
    a, b, c, _ = pools
    monkeypatch.setattr(guard.time, "monotonic", lambda: 1000.0)
    assert 50 <= sum(b.receive(a.peer_id, b"{}") for _ in range(1000)) <= 60
    c.publish(group())
    talk(c, b)
    assert problems(b) == [1] and set(b.refusals()) == {"too-fast"}


def test_a_message_fits_one_call_however_much_is_asked_for(pools):
    a, b, *_ = pools
    for problem_id in range(100):
        a.publish(group(problem_id, text="x" * 60_000))
    offered = Exchange.model_validate_json(a.message_for(b.peer_id)).groups
    a.receive(b.peer_id, Exchange(asks=offered).model_dump_json().encode())
    assert 2**19 < len(a.message_for(b.peer_id)) <= MAX_MESSAGE_BYTES


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(fuzzing.FIELDS), inner),
    max_leaves=12,
)


@given(st.lists(st.binary() | values.map(lambda value: json.dumps(value).encode()), max_size=6))
def test_nothing_that_a_member_sends_or_signs_keeps_another_from_being_heard(noise):
    a, b, c, stranger = make_pools()
    for data in noise:
        b.receive(a.peer_id, data), b.receive(stranger.peer_id, data), b.message_for(a.peer_id)
        fuzzing.press(a.peer_id, b, [Envelope.seal(data, IDENTITIES[0])])
    b.take(), c.publish(group(7)), talk(c, b), talk(c, b)
    assert problems(b) == [7]


def test_mutations_of_real_messages_are_refused_or_harmless():
    refused = fuzzing.run(random.Random(1), 2000)
    assert all(refused[reason] for reason in ("malformed", "forged", "non-member", "unasked"))


class Fleet:
    """Of one node."""

    def __init__(self, index, founder=None, memory=None):
        self.secret, self.serial, self.index, self.memory = secrets.token_hex(32), 0, index, memory
        self.key = public_half(self.secret)
        self.founder = founder.key if founder else self.key
        self.restart()

    def restart(self, *guests):
        self.pool = Pool(IDENTITIES[self.index], "arithmetic", self.memory)
        self.pool.appetite = 8
        self.invite(*guests)

    def invite(self, *guests):
        self.serial += 1
        door = Door(peer_id=IDS[self.index], address=f"host-{self.serial}", port=1)
        roster = Roster(serial=self.serial, peer_ids=[door.peer_id], guests=[one.key for one in guests], doors=[door])
        self.members = Members(peer_ids=roster.peer_ids, roster=sign(roster, self.secret))
        self.pool.tell(self.members.but(founder=self.founder))

    def reaches(self, *path):
        self.pool.publish(made := group(secrets.randbelow(10**6)))
        for one, other in zip((self, *path), path, strict=False):
            talk(one.pool, other.pool), talk(one.pool, other.pool)
        return made.problem_id in problems(path[-1].pool)


def test_guests_hear_each_other_until_an_invitation_is_withdrawn(tmp_path):
    founder = Fleet(0)
    ann, bob, gatecrasher = Fleet(1, founder, tmp_path / "rosters"), Fleet(2, founder), Fleet(3, founder)
    founder.invite(ann, bob)
    bob.invite(gatecrasher)
    assert ann.reaches(founder) and bob.reaches(founder, ann) and founder.reaches(bob)
    assert not gatecrasher.reaches(bob) and not gatecrasher.reaches(founder)
    assert {door.peer_id for door in ann.pool.doors} == {IDS[0]} and not founder.pool.doors

    stale = Exchange(rosters=[founder.members.roster, bob.members.roster]).model_dump_json().encode()
    founder.invite(ann)
    assert not bob.reaches(founder) and founder.reaches(ann)
    ann.restart()
    assert not ann.pool.receive(IDS[2], stale) and not bob.reaches(ann)


def test_a_roster_that_was_changed_lets_nobody_in():
    founder = Fleet(0)
    founder.invite(guest := Fleet(1, founder))
    changed = guest.members.roster.but(body=guest.members.roster.body.replace(IDS[1], IDS[2]))
    assert not founder.pool.receive(IDS[2], Exchange(rosters=[changed]).model_dump_json().encode())
    assert founder.pool.refusals() == {"forged": 1}
