"""Who is in a swarm. Each fleet signs a list of its own nodes, and the founder's list names the other fleets' keys."""

from typing import Annotated

from pydantic import Field

from fleet_node.contract.value import Count, Port, Value

MOST_NODES, MOST_DOORS, MOST_GUESTS = 4096, 64, 64
DOOR_PORT = 27182
"""On a host, for one of its nodes. A provider maps it to a port of its own choosing."""

PeerId = Annotated[str, Field(pattern=r"^Qm[1-9A-HJ-NP-Za-km-z]{44}$")]
Key = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
"""Either half of an Ed25519 key."""


class Door(Value):
    """Where a node may be reached from other hosts."""

    peer_id: PeerId
    address: str = Field(pattern=r"^[A-Za-z0-9_:][A-Za-z0-9_.:-]{0,252}$")
    port: Port


class Roster(Value):
    serial: Count = 0
    """A higher one replaces a lower."""
    peer_ids: tuple[PeerId, ...] = Field(default=(), max_length=MOST_NODES)
    guests: tuple[Key, ...] = Field(default=(), max_length=MOST_GUESTS)
    doors: tuple[Door, ...] = Field(default=(), max_length=MOST_DOORS)


class SignedRoster(Value):
    key: Key
    body: str = Field(max_length=320 * 1024)
    signature: str = Field(pattern=r"^[0-9a-f]{128}$")
