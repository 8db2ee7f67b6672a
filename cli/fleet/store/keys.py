"""The API keys that `fleet login` has stored: one file each, which only the user can read."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from fleet.errors import BadInput
from fleet.store.paths import keys_folder
from fleet_node.contract.files import write_atomically
from fleet_node.contract.value import Value


class StoredKey(Value):
    version: Literal[1] = 1
    url: str
    key: str = Field(repr=False)


def load(provider: str) -> StoredKey | None:
    path = keys_folder() / f"{provider}.json"
    try:
        return StoredKey.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:  # not chained: the message would quote the key
        raise BadInput(f"{path} is damaged, or from a newer fleet; delete it, then `fleet login {provider}`") from None


def save(provider: str, key: StoredKey) -> Path:
    write_atomically(path := keys_folder() / f"{provider}.json", key.model_dump_json().encode())
    return path
