"""What every marketplace can do, and how its account is found."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import yaml

from fleet.assets import digest
from fleet.errors import BadInput
from fleet.market import Listing, Offer, Order
from fleet.providers.api import Api


class Provider(ABC):
    title: ClassVar[str]
    default_url: ClassVar[str]
    url_variables: ClassVar[tuple[str, ...]]
    key_variables: ClassVar[tuple[str, ...]]
    key_prefix: ClassVar[str] = ""
    key_help: ClassVar[str]
    """Where to make a key."""
    ssh_key_help: ClassVar[str | None] = None
    """Where to put the user's public SSH key, if the API has no way to."""
    brings_ssh_key: ClassVar[bool] = False

    def __init__(self, url: str, key: str | None) -> None:
        """Without a key, only `offers` can work."""
        # Whatever else a header could not carry, the HTTP library would quote in its error.
        if key is not None and not re.fullmatch(rf"{self.key_prefix}[!-~]{{1,4096}}", key):
            form = f"begins with {self.key_prefix} and " if self.key_prefix else ""
            raise BadInput(f"that is not a key of {self.title}, which {form}has no spaces; {self.key_help}")
        if not re.fullmatch(r"https?://[!-~]+", url):
            raise BadInput(f"{self.url_variables[0]} {url!r} is not an http or https address")
        self.url, self._key = url.rstrip("/"), key
        self.account = digest(key or "")
        """Tells one API key from another."""
        self._api = Api(self.title, self.url, key, self._headers(key) if key else {}, self.key_help)

    def _headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"}

    @classmethod
    @abstractmethod
    def saved_by_own_tool(cls) -> tuple[str | None, str | None]:
        """The key and the address in the files of the provider's own command-line tool."""

    @abstractmethod
    def offers(self) -> list[Offer]:
        """Those with NVIDIA cards on x86."""

    @abstractmethod
    def balance_usd(self) -> float: ...

    def check_image(self, image: str) -> None:  # noqa: B027 - most providers take any image
        """Raise if a rental cannot be made from it. Called before `rent`, which then needs no call but the create."""

    @abstractmethod
    def rent(self, order: Order) -> str:
        """Send one create, never two, and return the rental's id. Only `Refused` means that nothing was rented."""

    @abstractmethod
    def rentals(self) -> list[Listing]:
        """Every rental of the account, stopped ones too. A failure raises; it is never an empty list."""

    @abstractmethod
    def is_gone(self, id: str) -> bool:
        """A second opinion on a rental that a listing lacks."""

    @abstractmethod
    def release(self, id: str) -> bool:
        """End all of its bill. Safe to repeat. False if the provider does not know the rental."""


def config_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def read_config(path: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
    """Another tool's file, or nothing if there is none."""
    if not path.is_file():
        return {}
    try:
        content = parse(path.read_text(encoding="utf-8-sig"))
    except (ValueError, OSError, yaml.YAMLError):
        raise BadInput(f"{path} cannot be read; repair or delete it") from None  # a parser would quote the key
    return content if isinstance(content, dict) else {}
