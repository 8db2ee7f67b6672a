"""Signs and checks rosters. It is apart from them because a workload's runner has no cryptography package."""

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from fleet_node.contract.roster import Key, Roster, SignedRoster


def public_half(secret: Key) -> Key:
    return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(secret)).public_key().public_bytes_raw().hex()


def sign(roster: Roster, secret: Key) -> SignedRoster:
    body = roster.model_dump_json()
    signature = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(secret)).sign(body.encode())
    return SignedRoster(key=public_half(secret), body=body, signature=signature.hex())


def opened(signed: SignedRoster) -> Roster:
    """Raises ValueError."""
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(signed.key))
    try:
        key.verify(bytes.fromhex(signed.signature), signed.body.encode())
    except InvalidSignature as error:
        raise ValueError("its signature is wrong") from error
    return Roster.model_validate_json(signed.body)
