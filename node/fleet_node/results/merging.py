"""A base model's tensors with an adapter added, a block of rows at a time, and without torch."""

import json
import math
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 - it gives numpy bfloat16
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from fleet_node.contract import checkpoint, files, tensors
from fleet_node.contract.jobs import Trained
from fleet_node.results.jobs import Refusal, Say

Block = NDArray[np.float32]
_BLOCK_VALUES = 2**22


@dataclass(frozen=True)
class Tensor:
    file: Path
    shape: tuple[int, ...]


def _factors(name: str) -> list[str]:
    return [f"base_model.model.{name.removesuffix('.weight')}.lora_{side}.weight" for side in "AB"]


def _read(file: Path, name: str, rows: slice = slice(None)) -> Block:
    with safe_open(file, "numpy") as opened:  # anew each time, or every page that was read would stay in memory
        return np.asarray(opened.get_slice(name)[rows], dtype=np.float32)


class Merged:
    def __init__(self, model: Trained) -> None:
        self.folder, self._adapter = model.base, model.adapter / checkpoint.ADAPTER
        self.config: dict[str, Any] = json.loads((model.base / "config.json").read_bytes())
        self._scale, rank = model.run.lora.lora_alpha / model.run.lora.r, model.run.lora.r
        index = model.base / "model.safetensors.index.json"
        is_whole = (model.base / "model.safetensors").exists()
        shards = {"model.safetensors"} if is_whole else set(json.loads(index.read_bytes())["weight_map"].values())
        self.tensors = {
            name: Tensor(model.base / shard, tuple(entry.shape))
            for shard in sorted(shards)
            for name, entry in tensors.read_header(model.base / shard).items()
        }
        if "quantization_config" in self.config:
            raise Refusal("its base model is stored quantised, so nothing can be merged into it; use --format adapter")
        factors = {name: tuple(entry.shape) for name, entry in tensors.read_header(self._adapter).items()}
        self._adapted = {name for name in self.tensors if _factors(name)[0] in factors}
        expected = {
            factor: shape
            for name in self._adapted
            for rows, columns in [self.tensors[name].shape]
            for factor, shape in zip(_factors(name), [(rank, columns), (rows, rank)], strict=True)
        }
        if not factors or factors != expected:
            kind = self.config.get("model_type")
            raise Refusal(f"the adapter's layers are not those that a {kind} model stores; use --format adapter")

    def blocks(self, name: str) -> Iterator[Block]:
        tensor = self.tensors[name]
        down, up = (_read(self._adapter, one) for one in _factors(name)) if name in self._adapted else (None, None)
        step = max(1, _BLOCK_VALUES // math.prod(tensor.shape[1:]))
        for start in range(0, tensor.shape[0], step):
            block = _read(tensor.file, name, rows := slice(start, min(start + step, tensor.shape[0])))
            if down is not None and up is not None:
                block += np.float32(self._scale) * up[rows] @ down
                if not np.isfinite(block).all():
                    raise Refusal(f"the adapter has made {name} infinite or not a number; export another run")
            yield block

    def each(self, say: Say) -> Iterator[str]:
        for number, name in enumerate(self.tensors):
            say(f"merging, {number * 4 // len(self.tensors) * 25}%")
            yield name


def write_model(merged: Merged, folder: Path, say: Say) -> None:
    """In fp32, because bf16 would round much of what was learned away. safetensors' own writer needs all in memory."""
    header, end = dict[str, Any](__metadata__={"format": "pt"}), 0
    for name, tensor in merged.tensors.items():
        start, end = end, end + 4 * math.prod(tensor.shape)
        header[name] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in merged.each(say):
            for block in merged.blocks(name):
                file.write(block.astype("<f4", copy=False).data)
    for path in files.of_model(merged.folder):
        if "safetensors" not in path.name:
            shutil.copyfile(path, folder / path.name)
    config = merged.config | {"dtype": "float32", "torch_dtype": "float32"}
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
