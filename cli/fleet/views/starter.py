"""The fleet.yaml that `init` writes, and its JSON Schema. `meanings` has the help of each flag of `up`."""

import json
from collections.abc import Mapping
from typing import Any

from fleet.config import KEYS
from fleet.settings import TrainOptions
from fleet.workload import Workload

SCHEMA = "fleet.schema.json"
_EXAMPLES = {
    "provider": "octa",
    "host": "[me@gpu-box]",
    "gpus": "4",
    "gpu": "rtx 4090",
    "min-vram": "24GB",
    "max-price": "1.50",
    "budget": "20",
    "for": "8h",
    "task": "gsm8k",
    "model": "Qwen/Qwen2.5-1.5B-Instruct",
    "push": "me/my-model",
}
_VALUE = ["string", "number", "boolean", "null"]
_LISTS = ("provider", "host", "inventory", "quant", "notify")


def fleet_yaml(meanings: Mapping[str, str]) -> str:
    return "\n".join(
        [
            f"# yaml-language-server: $schema={SCHEMA}",
            "# What `fleet up` starts. Every flag of `fleet up --help` is a key here, and flags win.",
            "# As it is, this trains on this machine and rents nothing. Take the # off a line to use it.",
            *(f"\n# {meanings[key]}\n#{key}: {example}" for key, example in _EXAMPLES.items()),
            "\n# Under TRL's and peft's names. What is left out comes from the task.",
            "#train:\n#  learning_rate: 1e-5\n#  max_completion_length: 512\n",
        ]
    )


def _block(properties: Mapping[str, Any]) -> dict[str, Any]:
    spelled = {key.replace("_", mark): value for key, value in sorted(properties.items()) for mark in "-_"}
    return {"type": ["object", "null"], "properties": spelled, "additionalProperties": False}


def schema(meanings: Mapping[str, str]) -> str:
    """Values are loose here, as `24GB` and `auto` are in the file. `up` checks them."""
    keys: dict[str, Any] = {
        key: {"description": meanings[key.replace("_", "-")], "type": _VALUE + ["array"] * (key in _LISTS)}
        for key in KEYS - {"train", "workload"}
    }
    keys["train"] = _block({key: {"type": _VALUE} for key in TrainOptions.model_fields})
    keys["workload"] = _block({key: {} for key in Workload.model_fields}) | {"type": ["object", "string", "null"]}
    return json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", **_block(keys)}, indent=2) + "\n"
