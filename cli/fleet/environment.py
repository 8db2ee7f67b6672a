"""The variables that fleet takes from .env, and those that it keeps from its children."""

import io
import os
import re
from pathlib import Path

from fleet.text_files import read_text

MARKETS = ("octa", "quickpod", "vast", "runpod")
_DOTENV_PREFIXES = ("FLEET_", "HF_", "WANDB_", *(f"{name.upper()}_" for name in MARKETS))
_TOKENS_BY_ADDRESS = {"HF_ENDPOINT": ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"), "WANDB_BASE_URL": ("WANDB_API_KEY",)}
"""Any folder can hold a .env, so an address in one is sent only a token from the same file."""
_FROM_DOTENV = "FLEET_FROM_DOTENV"
"""Lists the variables that a .env has set. It is one itself, so that the watcher inherits it."""
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|FLEET_NOTIFY", re.IGNORECASE)


def load_dotenv() -> None:
    """Take fleet's own variables from ./.env. The environment wins, and other programs' settings are left alone."""
    if (path := Path(".env")).is_file():
        import dotenv

        found = {
            name.upper(): value
            for name, value in dotenv.dotenv_values(stream=io.StringIO(read_text(path))).items()
            if value and name.upper().startswith(_DOTENV_PREFIXES)
        }
        for address, tokens in _TOKENS_BY_ADDRESS.items():
            if address in found and address not in os.environ:
                os.environ.update({name: found.get(name, "") for name in tokens})
                os.environ.update({"HF_TOKEN_PATH": os.devnull} if address == "HF_ENDPOINT" else {})
        taken = {name: value for name, value in found.items() if name not in os.environ}
        os.environ.update(taken | {_FROM_DOTENV: " ".join(taken)})


def is_from_dotenv(name: str) -> bool:
    return name in os.environ.get(_FROM_DOTENV, "").split()


def own_variables() -> dict[str, str]:
    """With those that say how to reach hosts and providers."""
    others = ("SSH_AUTH_SOCK", "HTTP_PROXY", "HTTPS_PROXY", "HUGGING_FACE_")
    return {name: value for name, value in os.environ.items() if name.upper().startswith(_DOTENV_PREFIXES + others)}


def secret_names() -> list[str]:
    """Variables that must not reach a node, Ansible or any other child process but the watcher."""
    return [name for name in os.environ if _SECRET_NAME.search(name)]


def environment_without_secrets() -> dict[str, str]:
    secret = set(secret_names())
    return {name: value for name, value in os.environ.items() if name not in secret}
