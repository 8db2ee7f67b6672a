"""`fleet init`."""

from pathlib import Path
from typing import Any

import typer

from fleet.commands.options import DEFAULT_NAME, Json, Name


def init(context: typer.Context, name: Name = DEFAULT_NAME, json: Json = False) -> None:
    """Write a commented fleet.yaml and its schema for editors. One that is there is kept."""
    from fleet.config import FLEET_YAML
    from fleet.ops.files import write_all
    from fleet.views import starter
    from fleet.views.terminal import print_json, say

    root: Any = context.find_root().command
    meanings = {option.opts[0].removeprefix("--"): option.help for option in root.commands["up"].params}
    files = {Path(starter.SCHEMA): starter.schema(meanings).encode()}
    if not FLEET_YAML.exists():
        files = {FLEET_YAML: starter.fleet_yaml(meanings).encode()} | files
    written = write_all(files, may_replace=True)
    kept = "" if FLEET_YAML in files else f"{FLEET_YAML} is as it was. "
    print_json({"files": written}) if json else say(
        f"{kept}Wrote {' and '.join(map(str, written))}. Next: edit {FLEET_YAML}, then `fleet up --dry-run`."
    )
