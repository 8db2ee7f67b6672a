"""Stored secrets: one file each, which only the user can read."""

from pathlib import Path
from typing import Literal, TypeVar

from pydantic import Field

from fleet.errors import BadInput
from fleet.store.paths import keys_folder
from fleet_node.contract.files import write_atomically
from fleet_node.contract.roster import MOST_DOORS, Door, Key
from fleet_node.contract.value import Value

Secret = TypeVar("Secret", bound=Value)


class StoredKey(Value):
    version: Literal[1] = 1
    url: str
    key: str = Field(repr=False)


class Recipients(Value):
    version: Literal[1] = 1
    urls: tuple[str, ...] = Field(default=(), repr=False)


class Invitation(Value):
    version: Literal[1] = 1
    founder: Key
    secret: Key = Field(repr=False)
    """The guest signs its roster with this."""
    task: str = Field(pattern=r"^[a-z0-9-]{1,64}(@[0-9a-f]{16})?$")
    doors: tuple[Door, ...] = Field(min_length=1, max_length=MOST_DOORS)


class SwarmKeys(Value):
    version: Literal[1] = 1
    secret: Key | None = Field(default=None, repr=False)
    """With which a fleet that has invited others signs its roster."""
    guests: dict[str, Key] = {}
    """By name, the public half of each invitation that stands."""
    joined: Invitation | None = None


def _load(name: str, kind: type[Secret], remedy: str) -> Secret | None:
    path = keys_folder() / f"{name}.json"
    try:
        return kind.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:  # not chained: the message would quote the secret
        raise BadInput(f"{path} is damaged, or from a newer fleet; delete it, then `{remedy}`") from None


def load(provider: str) -> StoredKey | None:
    return _load(provider, StoredKey, f"fleet login {provider}")


def save(name: str, secret: StoredKey | Recipients | SwarmKeys) -> Path:
    write_atomically(path := keys_folder() / f"{name}.json", secret.model_dump_json().encode())
    return path


def load_recipients(fleet: str) -> tuple[str, ...]:
    return (_load(f"notify-{fleet}", Recipients, "fleet up --notify URL") or Recipients()).urls


def save_recipients(fleet: str, urls: tuple[str, ...]) -> None:
    save(f"notify-{fleet}", Recipients(urls=urls))


def load_swarm(fleet: str) -> SwarmKeys:
    return _load(f"swarm-{fleet}", SwarmKeys, "fleet invite") or SwarmKeys()


def save_swarm(fleet: str, keys: SwarmKeys) -> None:
    save(f"swarm-{fleet}", keys)
