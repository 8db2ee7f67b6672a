"""Reads what users write: flags and fleet.yaml."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, TypeAdapter, ValidationError

from fleet.errors import BadInput, unknown
from fleet.settings import Settings, TrainOptions
from fleet.text_files import read_text
from fleet.workload import Workload

FLEET_YAML = Path("fleet.yaml")
_MOST_ITEMS = 1000
_APART = ("fresh", "dry_run", "yes", "inventory", "notify", "join")
"""Options that are not in the ledger: four that apply to one `up`, and two that are secrets."""
KEYS = {field.alias or name for name, field in Settings.model_fields.items()} - {"logins"} | {*_APART, "run"}
_BLOCKS: dict[str, type[BaseModel]] = {"train": TrainOptions, "workload": Workload}
_RESET_WORDS = {"auto", "none", "null", "~", ""}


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


def from_flags(flags: Mapping[str, Any]) -> Options:
    return {key: Option(value, "--" + key.replace("_", "-")) for key, value in flags.items() if value is not None}


def from_values(values: Mapping[str, Any]) -> Options:
    """Python's values, each read as it would be if it were typed."""

    def typed(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(key): typed(item) for key, item in value.items()}
        return [typed(item) for item in value] if isinstance(value, list | tuple) else str(value)

    options: Options = {}
    for name, value in values.items():
        if (key := "for" if name == "duration" else name) not in KEYS - {"yes", "dry_run"}:
            raise BadInput(f"unknown option {name!r}; {unknown(name, KEYS - {'for'} | {'duration'})}")
        if key in _BLOCKS and isinstance(value, Mapping):
            options |= {key: Option("none", key)} if key == "workload" else {}
            for inner in value.keys() - _BLOCKS[key].model_fields:
                raise BadInput(f"{key}: unknown key {inner!r}; {unknown(inner, _BLOCKS[key].model_fields)}")
            options |= {f"{key}.{inner}": Option(typed(item), f"{key}: {inner}") for inner, item in value.items()}
        elif value is not None:
            options[key] = Option(typed(value), name)
    return options


def checked(**flags: str | None) -> Settings:
    return apply(from_flags(flags), Settings())


def from_file(path: Path = FLEET_YAML) -> Options:
    if not path.exists():
        return {}
    text = read_text(path)
    try:
        # Composing keeps each value as the text that was typed, with its line: 3e-4, 1:30 and `yes` mean themselves.
        document = yaml.compose(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else str(path)
        raise BadInput(f"{where}: not valid YAML: {getattr(error, 'problem', error)}") from error
    return _block(path, document, KEYS) if document else {}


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
