"""Mutates real messages, and what is signed inside them, and feeds them to a pool.

`python -m tests.rig.fuzzing COUNT SEED` makes a longer run than the tests do.
"""

import random
import sys
from collections import Counter

from fleet_node.contract.exercise import Exercise
from fleet_node.contract.roster import Roster
from fleet_node.contract.signing import public_half, sign
from fleet_node.contract.spec import Members
from fleet_node.swarm import messages
from fleet_node.swarm.messages import Envelope, Exchange
from fleet_node.swarm.pool import Pool
from tests.builders import IDENTITIES
from tests.rig.peers import group

_NOTES = [
    messages.Proposal(task="t", exercise=Exercise(text="Double it.", solution="x = 2", tests=["assert x", "assert 1"])),
    messages.SolveRates(task="t", step=1, rates={1: 0.5}),
    messages.Submission(task="t", evaluator="e", ticket="t", problem_id=1, texts=["a"]),
    messages.Verdict(task="t", ticket="t", are_right=[True]),
]
FIELDS = sorted({name for kind in (Exchange, Envelope, *map(type, [group(), *_NOTES])) for name in kind.model_fields})
_WORDS = [
    b"null",
    b"-1",
    b"1e999",
    b"NaN",
    b"9" * 5000,
    b'"\\ud800"',
    b"[" * 5000,
    b"{}",
    b"[]",
    b'""',
    b"\x00",
    b"\xff",
]


def press(sender, pool, envelopes):
    """Offers them as groups, so that they are asked for, and sends them."""
    pool.receive(sender, Exchange(groups=[one.id for one in envelopes]).model_dump_json().encode())
    pool.message_for(sender)
    pool.receive(sender, Exchange(envelopes=envelopes).model_dump_json().encode())


def mutated(data, dice):
    for _ in range(dice.randint(1, 3)):
        start = dice.choice([at + 1 for at, byte in enumerate(data[:2000]) if byte in b":[,"] or [0])
        start = dice.choice([start, dice.randint(0, len(data))])
        end = dice.choice([start, start + 1, data.find(b",", start), data.find(b"}", start)])
        new = dice.choice(
            [dice.choice(_WORDS), dice.randbytes(1), b"%d" % dice.randrange(10), data[start:end] * 2, b""]
        )
        data = data[:start] + new + data[max(start, end) :]
    return data


def run(dice, count):
    """The refusals. Any exception is a finding."""
    (us, them, *_), refused, secret = IDENTITIES, Counter(), "1" * 64
    bodies = [one.model_dump_json().encode() for one in (group(), *_NOTES)]
    roster = sign(Roster(serial=1, peer_ids=[them.peer_id], guests=["2" * 64]), secret)
    sealed = Envelope.seal(bodies[0], them)
    whole = Exchange(groups=["a"], asks=["b"], short=1, envelopes=[sealed], serials={roster.key: 1}, rosters=[roster])
    for _ in range(0, count, 4):
        pool = Pool(us, "arithmetic")
        pool.tell(Members(peer_ids={them.peer_id}, founder=public_half(secret)))
        pool.appetite = 8
        pool.receive(them.peer_id, mutated(whole.model_dump_json().encode(), dice))
        signed = Envelope.seal(mutated(dice.choice(bodies), dice), them)
        key, signature = mutated(sealed.public_key, dice)[:2048], mutated(sealed.signature, dice)[:1024]
        press(them.peer_id, pool, [signed, sealed.but(public_key=key), sealed.but(signature=signature)])
        pool.message_for(them.peer_id)
        assert all(author == them.peer_id for author, _ in pool.take())
        refused.update(pool.refusals())
    return refused


if __name__ == "__main__":
    print(run(random.Random(int(sys.argv[2])), int(sys.argv[1])))
