"""What members send each other. Every field is bounded, because every sender is a stranger."""

import hashlib
from typing import Annotated

from pydantic import ConfigDict, Field

from fleet_node.contract.identity import Identity
from fleet_node.contract.value import Value

MAX_GROUP_BYTES = 128 * 1024
MAX_GROUPS_A_MESSAGE = 32
MAX_MESSAGE_BYTES = 1536 * 1024  # a unary hivemind call carries 2 MiB
MAX_KNOWN_IDS = 256


class SharedRollout(Value):
    text: str
    finished: bool


class SharedGroup(Value):
    """It names a problem and carries no question or reward: the receiver rebuilds and scores it."""

    task: str = Field(max_length=200)
    problem_id: int = Field(ge=0, lt=2**31)
    rollouts: list[SharedRollout] = Field(min_length=2, max_length=64)


class Envelope(Value):
    """A group signed by its author, so that any member can pass it on."""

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
        return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:20]


class Exchange(Value):
    """Both a call and its reply: what I already have, and some groups that you seem to lack."""

    known: list[Annotated[str, Field(max_length=20)]] = Field(max_length=MAX_KNOWN_IDS)
    envelopes: list[Envelope] = Field(max_length=MAX_GROUPS_A_MESSAGE)
