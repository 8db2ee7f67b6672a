"""The script that a rental starts with, where the provider takes one: the user's SSH key, sshd and the backstop."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from fleet.market import Order


@dataclass(frozen=True)
class SelfRelease:
    """The call by which a rental ends itself, with the key and id that its provider put in its variables."""

    key_variable: str
    id_variable: str
    method: str
    url: str
    body: str
    """In this and the URL, %s stands for the id."""


def start_script(order: Order, release: SelfRelease, runs_sshd: bool) -> str:
    values = {
        "home": "/root",  # where the controller's login lands, whatever HOME the image sets
        "public_key": order.public_key,
        "runs_sshd": "yes" if runs_sshd else "no",
        "key_variable": release.key_variable,
        "id_variable": release.id_variable,
        "method": release.method,
        "url": release.url,
        "body": release.body,
    }
    source = Path(__file__).with_name("start.sh").read_text().splitlines()
    code = [line.strip() for line in source if line.strip() and not line.lstrip().startswith("#")]  # Vast.ai takes 4 KB
    return "\n".join([*(f"{name}={shlex.quote(value)}" for name, value in values.items()), *code, ""])
