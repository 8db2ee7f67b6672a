"""libp2p RSA identities: the file that hivemind reads and that RL-Swarm calls swarm.pem."""

import hashlib
from dataclasses import dataclass
from typing import Self

import base58
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as der
from cryptography.hazmat.primitives.asymmetric import padding, rsa

_RSA_KEY = b"\x08\x00\x12"  # protobuf: key type 0, then a field of bytes
_SHA256_MULTIHASH = b"\x12\x20"
_HEADER_BYTES = len(_RSA_KEY) + 2  # every usable RSA key has a length that takes a two-byte varint


def _wrap(key: bytes) -> bytes:
    return _RSA_KEY + bytes([len(key) & 0x7F | 0x80, len(key) >> 7]) + key


def peer_id_of(public_key: bytes) -> str:
    return base58.b58encode(_SHA256_MULTIHASH + hashlib.sha256(_wrap(public_key)).digest()).decode()


def is_signed_by(public_key: bytes, message: bytes, signature: bytes) -> bool:
    try:
        if not isinstance(key := der.load_der_public_key(public_key), rsa.RSAPublicKey):
            return False
        key.verify(signature, message, padding.PKCS1v15(), hashes.SHA256())
    except (InvalidSignature, ValueError, UnsupportedAlgorithm):  # a guest's roster can name any bytes as a key
        return False
    return True


@dataclass(frozen=True, repr=False)
class Identity:
    file_bytes: bytes
    key: rsa.RSAPrivateKey

    @classmethod
    def generate(cls) -> Self:
        key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
        pkcs1 = key.private_bytes(der.Encoding.DER, der.PrivateFormat.TraditionalOpenSSL, der.NoEncryption())
        return cls(_wrap(pkcs1), key)

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """Raises ValueError with a reason that a user can read."""
        if b"-----BEGIN" in data:
            raise ValueError("it is a PEM text file; a swarm identity is binary, even when it is called swarm.pem")
        if not data.startswith(_RSA_KEY):
            raise ValueError("it is not a libp2p RSA key" if data else "it is empty")
        body = data[_HEADER_BYTES:]
        if data != _wrap(body[:16383]):
            raise ValueError("it is truncated or has extra bytes; copy it again in binary mode")
        try:
            key = der.load_der_private_key(body, password=None)
        except (ValueError, TypeError, UnsupportedAlgorithm) as error:
            raise ValueError("the key inside is damaged") from error
        if not isinstance(key, rsa.RSAPrivateKey) or key.key_size < 2048:
            raise ValueError("the key inside is not RSA of at least 2048 bits")
        return cls(data, key)

    @property
    def public_key(self) -> bytes:
        return self.key.public_key().public_bytes(der.Encoding.DER, der.PublicFormat.SubjectPublicKeyInfo)

    @property
    def peer_id(self) -> str:
        return peer_id_of(self.public_key)

    def sign(self, message: bytes) -> bytes:
        return self.key.sign(message, padding.PKCS1v15(), hashes.SHA256())
