"""What members send each other. Every field is bounded, because every sender is a stranger."""

import hashlib
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, TypeAdapter

from fleet_node.contract.exercise import Exercise
from fleet_node.contract.identity import Identity
from fleet_node.contract.roster import MOST_GUESTS, Key, SignedRoster
from fleet_node.contract.spec import Role
from fleet_node.contract.value import Count, Value

MAX_GROUP_BYTES = 128 * 1024
MAX_MESSAGE_BYTES = 1536 * 1024  # a unary hivemind call carries 2 MiB
MOST_ENVELOPES = 64
MOST_OFFERS = 256
_ID_DIGITS = 16


class SharedRollout(Value):
    text: str
    finished: bool


ProblemId = Annotated[int, Field(ge=0, lt=2**63)]
Ticket = Annotated[str, Field(max_length=32)]


class _Body(Value):
    task: str = Field(max_length=4096)


class SharedGroup(_Body):
    """It names a problem and carries no question or reward: the receiver rebuilds and scores it."""

    kind: Literal["group"] = "group"
    problem_id: ProblemId
    rollouts: list[SharedRollout] = Field(min_length=2, max_length=64)


class Proposal(_Body):
    kind: Literal["proposal"] = "proposal"
    exercise: Exercise


class SolveRates(_Body):
    """How a solver did on proposed problems."""

    kind: Literal["solve-rates"] = "solve-rates"
    step: Count
    rates: dict[ProblemId, Annotated[float, Field(ge=0, le=1)]] = Field(max_length=64)


class Submission(_Body):
    kind: Literal["submission"] = "submission"
    evaluator: str = Field(max_length=64)
    ticket: Ticket
    problem_id: ProblemId
    texts: list[str] = Field(max_length=64)


class Verdict(_Body):
    kind: Literal["verdict"] = "verdict"
    ticket: Ticket
    are_right: list[bool] = Field(max_length=64)
    """Empty where the evaluator does not know the problem."""


Note = Proposal | SolveRates | Submission | Verdict
BODY: TypeAdapter[SharedGroup | Note] = TypeAdapter(Annotated[SharedGroup | Note, Field(discriminator="kind")])
ONLY_FROM: dict[type, Role] = {Proposal: "proposer", Verdict: "evaluator"}


class Envelope(Value):
    """A group or a note, signed by its author, so that any member can pass it on."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    public_key: bytes = Field(max_length=2048)
    body: bytes = Field(max_length=MAX_GROUP_BYTES)
    signature: bytes = Field(max_length=1024)

    @classmethod
    def seal(cls, body: bytes, author: Identity) -> "Envelope":
        return cls(public_key=author.public_key, body=body, signature=author.sign(body))

    @property
    def id(self) -> str:
        # The signature is included, so that a forged copy cannot get the real one ignored.
        parts = (self.public_key, self.body, self.signature)
        return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:_ID_DIGITS]


Ids = Annotated[list[Annotated[str, Field(max_length=_ID_DIGITS)]], Field(max_length=MOST_OFFERS)]


class Exchange(Value):
    """Both a call and its reply. An envelope is first offered, then asked for, and only then sent."""

    groups: Ids = []
    """On offer, newest first."""
    notes: Ids = []
    asks: Ids = []
    short: Count = 0
    """How many more groups the sender could train on, after those that it has asked for."""
    envelopes: list[Envelope] = Field(default=[], max_length=MOST_ENVELOPES)
    serials: dict[Key, Count] = Field(default={}, max_length=MOST_GUESTS + 1)
    """Of the rosters that the sender has."""
    rosters: list[SignedRoster] = Field(default=[], max_length=2)
