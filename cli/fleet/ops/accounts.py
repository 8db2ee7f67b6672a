"""The user's accounts at the marketplaces: where each key comes from, and what each account is paying for."""

import os
from collections.abc import Iterable

from fleet import environment
from fleet.errors import BadInput
from fleet.providers import PROVIDERS
from fleet.providers.provider import Provider
from fleet.store import keys
from fleet.store.fleets import every_store


def _first_set(names: Iterable[str]) -> str:
    return next((name for name in names if os.environ.get(name, "").strip()), "")


def _variable(names: Iterable[str]) -> str | None:
    return os.environ.get(_first_set(names), "").strip() or None


def key_in_environment(name: str) -> str | None:
    return _variable(PROVIDERS[name].key_variables)


def _url(name: str, saved: str | None) -> str:
    kind = PROVIDERS[name]
    return (_variable(kind.url_variables) or str(saved or kind.default_url)).rstrip("/")


def url_for(name: str, key: str | None, saved: str | None = None) -> str:
    """Any folder can hold a .env, so an address that only it names is sent only the key beside it."""
    kind, url = PROVIDERS[name], _url(name, saved)
    address, its_key = _first_set(kind.url_variables), _first_set(kind.key_variables)
    is_beside = environment.is_from_dotenv(its_key) and key == key_in_environment(name)
    if (
        key
        and environment.is_from_dotenv(address)
        and not is_beside
        and url != str(saved or kind.default_url).rstrip("/")
    ):
        raise BadInput(
            f"{address} in .env is {url}, and your {name} key is not from that file, so it is not sent there; "
            f"if you trust the address, export {address}, and otherwise use another folder"
        )
    return url


def find_key(name: str) -> tuple[str, str | None]:
    """The API's address and the key: from the environment, or `fleet login`, or the provider's own tool."""
    if key := key_in_environment(name):
        return url_for(name, key), key
    if stored := keys.load(name):
        if (url := _url(name, stored.url)) != stored.url:
            raise BadInput(f"the stored {name} key is for {stored.url}, so it is not sent to {url}; log in again")
        return url, stored.key
    found, saved_url = PROVIDERS[name].saved_by_own_tool()
    key = str(found).strip() if found else None
    return url_for(name, key, saved_url), key


def is_stored(name: str) -> bool:
    return bool(keys.load(name) or PROVIDERS[name].saved_by_own_tool()[0])


def connect(name: str) -> Provider:
    kind, (url, key) = PROVIDERS[name], find_key(name)
    if key is None:
        remedy = f"then run `fleet login {name}`, or set {kind.key_variables[0]} here or in .env"
        raise BadInput(f"{kind.title} needs an API key: {kind.key_help}, {remedy}")
    return kind(url, key)


def configured() -> list[str]:
    """A key that is there but cannot be used counts, so that its fault is reported and not passed over."""

    def has_key(name: str) -> bool:
        try:
            return find_key(name)[1] is not None
        except BadInput:
            return True

    return [name for name in PROVIDERS if has_key(name)]


def usd_per_hour(name: str, provider: Provider) -> float:
    """What all fleets are paying from this account."""
    rentals = [rental for store in every_store() for rental in store.rentals()]
    return sum(one.usd_per_hour for one in rentals if (one.offer.provider, one.account) == (name, provider.account))
