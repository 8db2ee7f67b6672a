"""Sends a fleet's incidents through Apprise. Its URLs hold tokens, so none is ever shown, logged or in the ledger."""

import logging
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fleet import config
from fleet.errors import BadInput
from fleet.outside import printable
from fleet.readings import Incident
from fleet.store import keys
from fleet.store.fleets import Store

if TYPE_CHECKING:
    from apprise import Apprise

_MOST_AT_ONCE = 8
_LONGEST_INCIDENT = 220  # so that a message stays under Discord's 2,000 characters


def _service(url: str) -> "Apprise":
    from apprise import Apprise

    logging.getLogger("apprise").disabled = True
    return Apprise(url)


def chosen(options: config.Options) -> tuple[str, ...] | None:
    """None leaves the stored ones as they are."""
    variable = os.environ.get("FLEET_NOTIFY")
    if not (option := options.get("notify") or (variable and config.Option(variable.split(), "FLEET_NOTIFY"))):
        return None
    urls = () if option.is_reset else tuple(dict.fromkeys(option.words))
    for number, url in enumerate(urls, start=1):
        if not len(_service(url)):
            example = "tgram://BOT_TOKEN/CHAT_ID or a Discord webhook's address"
            raise BadInput(f"{option.origin}: URL {number} is not one that Apprise knows, such as {example}")
    return urls


def remember(store: Store, urls: tuple[str, ...] | None) -> None:
    if urls is not None and urls != keys.load_recipients(store.name):
        keys.save_recipients(store.name, urls)
        store.add_incident(f"notifications are {'on' if urls else 'off'}")


def send(url: str, fleet: str, incidents: Sequence[Incident]) -> bool:
    lines = [
        f"{time.strftime('%H:%M', time.localtime(one.at))} {printable(one.text)[:_LONGEST_INCIDENT]}"
        for one in incidents[-_MOST_AT_ONCE:]
    ]
    if earlier := len(incidents) - len(lines):
        lines.append(f"`fleet report` has {earlier} earlier ones.")
    body = "\n".join(lines).replace("@", "@\N{ZERO WIDTH SPACE}")  # or a host's log could call @everyone
    return bool(_service(url).notify(body, title=f"fleet {fleet}", body_format="text"))
