"""What `--wandb` needs from the user's environment."""

import netrc
import os
from pathlib import Path

from fleet.errors import BadInput

ON = "on"


def variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith("WANDB_")}


def project(setting: str) -> str:
    return os.environ.get("WANDB_PROJECT") or "fleet" if setting.lower() == ON else setting


def require_login() -> None:
    if os.environ.get("WANDB_MODE", "").lower() in ("offline", "disabled", "dryrun") or os.environ.get("WANDB_API_KEY"):
        return
    try:
        hosts = netrc.netrc(os.environ.get("NETRC") or Path.home() / ".netrc").hosts
    except (OSError, netrc.NetrcParseError):
        hosts = {}
    if not any("wandb" in host or host in os.environ.get("WANDB_BASE_URL", "") for host in hosts):
        raise BadInput("--wandb needs a login: set WANDB_API_KEY, run `wandb login`, or set WANDB_MODE=offline")
