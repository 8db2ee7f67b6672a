"""Marketplaces. Each is one module with the methods of `Provider`, and a line in `connect`."""

from collections.abc import Callable
from typing import Protocol

from fleet.model import Listing, Offer
from fleet.providers.octa import Octa


class Provider(Protocol):
    account: str
    """A digest that tells one API key from another."""

    def offers(self) -> list[Offer]: ...

    def balance_usd(self) -> float: ...

    def rent(self, offer: Offer, image: str, fleet_id: str, intent: str) -> str:
        """Send one create, never two, and return the rental's id. Only `Refused` means that nothing was rented."""

    def rentals(self) -> list[Listing]:
        """Every rental of the account. A failure raises; it is never an empty list."""

    def is_gone(self, id: str) -> bool: ...

    def release(self, id: str) -> bool:
        """Safe to repeat. False if the provider does not know the rental."""


def connect(name: str) -> Provider:
    providers: dict[str, Callable[[], Provider]] = {"octa": Octa.from_environment}
    return providers[name]()
