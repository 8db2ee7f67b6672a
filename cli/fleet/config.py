"""Reads what users write: flags, fleet.yaml and .env."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dotenv
import yaml
from pydantic import TypeAdapter, ValidationError

from fleet.errors import BadInput, unknown
from fleet.settings import MARKETS, Settings, TrainOptions
from fleet.workload import Workload

FLEET_YAML = Path("fleet.yaml")
MAX_FILE_BYTES = 1024 * 1024
_MOST_ITEMS = 1000
_APART = ("fresh", "dry_run", "yes", "notify", "join")
"""Options that are not in the ledger: three that apply to one `up`, and two that are secrets."""
_KEYS = {field.alias or name for name, field in Settings.model_fields.items()}
_RESET_WORDS = {"auto", "none", "null", "~", ""}
_DOTENV_PREFIXES = ("FLEET_", "HF_", "WANDB_", *(f"{name.upper()}_" for name in MARKETS))
_TOKENS_BY_ADDRESS = {"HF_ENDPOINT": ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"), "WANDB_BASE_URL": ("WANDB_API_KEY",)}
"""Any folder can hold a .env, so an address in one is sent only a token from the same file."""
_FROM_DOTENV = "FLEET_FROM_DOTENV"
"""Lists the variables that a .env has set. It is one itself, so that the watcher inherits it."""
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|FLEET_NOTIFY", re.IGNORECASE)


@dataclass(frozen=True)
class Option:
    value: Any
    origin: str
    """Where the user wrote it, for messages."""

    @property
    def words(self) -> list[str]:
        return [str(word).strip() for word in (self.value if isinstance(self.value, list) else [self.value])]

    @property
    def is_reset(self) -> bool:
        return len(self.words) == 1 and self.words[0].lower() in _RESET_WORDS


Options = dict[str, Option]
"""By key; those of a block are `train.KEY` or `workload.KEY`."""


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"{path} is larger than the limit of 1 MiB")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    if "\0" in text:
        raise BadInput(f"{path} is not UTF-8 text; save it as UTF-8")
    return text


def load_dotenv() -> None:
    """Take fleet's own variables from ./.env. The environment wins, and other programs' settings are left alone."""
    if (path := Path(".env")).is_file():
        _read_text(path)
        found = {
            name.upper(): value
            for name, value in dotenv.dotenv_values(path, encoding="utf-8-sig").items()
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


def secret_names() -> list[str]:
    """Variables that must not reach a node, Ansible or any other child process but the watcher."""
    return [name for name in os.environ if _SECRET_NAME.search(name)]


def environment_without_secrets() -> dict[str, str]:
    secret = set(secret_names())
    return {name: value for name, value in os.environ.items() if name not in secret}


def from_flags(flags: Mapping[str, Any]) -> Options:
    return {key: Option(value, "--" + key.replace("_", "-")) for key, value in flags.items() if value is not None}


def from_file(path: Path = FLEET_YAML) -> Options:
    if not path.exists():
        return {}
    text = _read_text(path).replace("\N{NO-BREAK SPACE}", " ")  # as in text copied from a web page
    try:
        # Composing keeps each value as the text that was typed, with its line: 3e-4, 1:30 and `yes` mean themselves.
        document = yaml.compose(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else str(path)
        raise BadInput(f"{where}: not valid YAML: {getattr(error, 'problem', error)}") from error
    return _block(path, document, {*_KEYS, *_APART, "run"}) if document else {}


def _block(path: Path, block: yaml.Node, keys: set[str], prefix: str = "") -> Options:
    if not isinstance(block, yaml.MappingNode):
        if block.value == "":
            return {}
        raise BadInput(f"{path}, line {block.start_mark.line + 1}: expected lines of the form 'key: value'")
    options: Options = {}
    seen = set()
    for key_node, node in block.value:
        line = f"{path}, line {key_node.start_mark.line + 1}"
        key = re.sub(r"[-\s]+", "_", str(key_node.value).strip().lower())
        if key not in keys:
            raise BadInput(f"{line}: unknown key {key!r}; {unknown(key, keys)}")
        if key in seen:
            raise BadInput(f"{line}: {key} is given twice")
        seen.add(key)
        if key == "train":
            options |= _block(path, node, set(TrainOptions.model_fields), "train.")
            continue
        if key == "workload" and not isinstance(node, yaml.ScalarNode):
            options[key] = Option("none", f"{line}: {key}")  # the block takes the place of the stored one
            options |= _block(path, node, set(Workload.model_fields), "workload.")
            continue
        if prefix == "workload.":
            options[prefix + key] = Option(_nested(node, f"{line}: {key}"), f"{line}: {key}")
            continue
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not all(isinstance(item, yaml.ScalarNode) for item in items):
            raise BadInput(f"{line}: {key} takes plain values")
        values = [item.value.strip() for item in items]
        options[prefix + key] = Option(values if items is node.value else values[0], f"{line}: {key}")
    return options


def _nested(node: yaml.Node, origin: str, depth: int = 0) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return node.value.strip()
    if depth > 1 or len(node.value) > _MOST_ITEMS // (1 + 99 * depth):
        raise BadInput(f"{origin} has too many items or levels; put text with a colon or a bracket in quotes")
    if isinstance(node, yaml.SequenceNode):
        return [_nested(item, origin, depth + 1) for item in node.value]
    pairs = {str(_nested(key, origin, 2)): _nested(value, origin, 2) for key, value in node.value}
    if len(pairs) < len(node.value):
        raise BadInput(f"{origin} has a name twice")
    return pairs


def is_on(options: Options, switch: str) -> bool:
    if (option := options.get(switch)) is None:
        return False
    try:
        return TypeAdapter(bool).validate_python(option.value)
    except ValidationError as error:
        raise BadInput(f"{option.origin} {option.value!r}: expected true or false") from error


def apply(options: Options, stored: Settings) -> Settings:
    """The stored settings with these options over them. `auto` or `none` puts one back to its default."""
    values, workload = stored.model_dump(), stored.workload.model_dump() if stored.workload else {}
    for key, option in sorted(options.items(), key=lambda item: item[0] == "run"):  # the command goes over a block's
        block, _, name = ("workload.run" if key == "run" else key).rpartition(".")
        if key in _APART:
            continue
        if key in ("workload", "run") and option.is_reset:
            workload = {}
        elif key == "workload":
            raise BadInput(f"{option.origin}: expected a block with `run:` in it, or none")
        elif option.is_reset:
            {"": values, "train": values["train"], "workload": workload}[block].pop(name, None)
        else:
            {"": values, "train": values["train"], "workload": workload}[block][name] = option.value
    try:
        return Settings.model_validate(values | {"workload": workload or None})
    except ValidationError as error:
        raise BadInput(_explained(error, options)) from error


def _explained(error: ValidationError, options: Options) -> str:
    first = error.errors()[0]
    key = ".".join(map(str, first["loc"][: 2 if first["loc"][0] in ("train", "workload") else 1]))
    if first["type"] == "missing":
        return f"{options['workload'].origin} needs `run:`, its command, or --run"
    option, reason = options.get(key) or options["run"], first["msg"].removeprefix("Value error, ")
    as_given = ", ".join(option.words) if isinstance(option.value, list) else option.value
    typed = first["input"] if key.startswith("workload.") else as_given
    if isinstance(typed, dict):
        reason += "; put a line that holds ': ' in quotes"
    shown = f" {typed!r}" if key not in ("workload.env", "workload.answers") else ""  # these may hold secrets
    return f"{option.origin}{shown}: {reason[0].lower()}{reason[1:]}"
