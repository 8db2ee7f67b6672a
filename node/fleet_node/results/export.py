"""Writes a trained model merged, or as an F16 GGUF."""

import math
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from fleet_node.contract.jobs import Conversion
from fleet_node.results import jobs
from fleet_node.results.merging import Block, Merged, write_model
from fleet_node.results.vocabulary import Vocabulary

_ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "qwen2": gguf.MODEL_ARCH.QWEN2, "qwen3": gguf.MODEL_ARCH.QWEN3}


class _Layout:
    """What llama.cpp must know of a model beside its weights."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._config, self.kind = config, config.get("model_type", "")
        self._rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        self._stretch = self._rope.get("rope_type") or self._rope.get("type") or "default"
        self._theta = float(self._rope.get("rope_theta") or config.get("rope_theta") or 10_000)
        if self.kind not in _ARCHITECTURES:
            raise jobs.Refusal(f"GGUFs are made of Llama, Qwen2 and Qwen3 models, not {self.kind}; use --format merged")
        is_plain = config.get("hidden_act", "silu") == "silu" and not config.get("use_sliding_window")
        if not is_plain or self._stretch not in ("default", "linear", "llama3"):
            raise jobs.Refusal(
                "fleet cannot put this model's activation, window or RoPE in a GGUF; use --format merged"
            )
        heads = config["num_attention_heads"]
        self._heads = {"q_proj": heads, "k_proj": config.get("num_key_value_heads") or heads}
        self._width = config.get("head_dim") or config["hidden_size"] // heads

    def add_to(self, writer: gguf.GGUFWriter) -> None:
        config = self._config
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(self._heads["q_proj"])
        writer.add_head_count_kv(self._heads["k_proj"])
        writer.add_key_length(self._width)
        writer.add_value_length(self._width)
        writer.add_rope_dimension_count(self._width)
        writer.add_rope_freq_base(self._theta)
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_vocab_size(config["vocab_size"])
        if self._stretch == "linear":
            writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
            writer.add_rope_scaling_factor(self._rope["factor"])

    def own_tensors(self) -> dict[str, Block]:
        """Llama 3 slows its low frequencies down, and llama.cpp takes by how much as a tensor."""
        if self._stretch != "llama3":
            return {}
        rope, frequencies = self._rope, self._theta ** -(np.arange(0, self._width, 2) / self._width)
        turns = rope["original_max_position_embeddings"] * frequencies / (2 * math.pi)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        return {"rope_freqs.weight": (1 / (kept + (1 - kept) / rope["factor"])).astype(np.float32)}

    def arranged(self, name: str, tensor: Any) -> Any:
        """In Llama, transformers rotates the two halves of a head against each other, and llama.cpp its neighbours."""
        if self.kind != "llama" or not (heads := self._heads.get(name.split(".")[-2])):
            return tensor
        return tensor.reshape(heads, 2, self._width // 2, -1).swapaxes(1, 2).reshape(tensor.shape)


def write_gguf(merged: Merged, title: str, path: Path, say: jobs.Say) -> str:
    """Returns the rest of its Modelfile."""
    layout, vocabulary = _Layout(merged.config), Vocabulary(merged.folder, merged.config["vocab_size"])
    names = gguf.TensorNameMap(_ARCHITECTURES[layout.kind], merged.config["num_hidden_layers"])
    writer = gguf.GGUFWriter(path, layout.kind)
    writer.add_name(title)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    layout.add_to(writer)
    vocabulary.add_to(writer)
    kinds = {}
    for name, tensor in merged.tensors.items():
        if not name.endswith("inv_freq"):
            if (theirs := names.get_name(name, (".weight", ".bias"))) is None:
                raise jobs.Refusal(f"a GGUF has no place for this model's {name}; use --format merged")
            kind = kinds[name] = np.dtype(np.float16 if len(tensor.shape) > 1 else np.float32)
            writer.add_tensor_info(theirs, tensor.shape, kind, math.prod(tensor.shape) * kind.itemsize)
    for name, own in layout.own_tensors().items():
        writer.add_tensor_info(name, own.shape, own.dtype, own.nbytes)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for name in filter(kinds.__contains__, merged.each(say)):
        whole, row = np.empty(merged.tensors[name].shape, kinds[name]), 0
        with np.errstate(over="raise"):
            for block in merged.blocks(name):
                whole[row : (row := row + len(block))] = block
        writer.write_tensor_data(layout.arranged(name, whole))
    for own in layout.own_tensors().values():
        writer.write_tensor_data(own)
    writer.close()
    return vocabulary.for_ollama()


def convert(job: Conversion, say: jobs.Say) -> str:
    merged = Merged(job.model)
    if job.format == "gguf":
        return write_gguf(merged, f"{job.model.run.weights.short_name} {job.model.run.task}", job.out, say)
    write_model(merged, job.out, say)
    return ""


if __name__ == "__main__":
    jobs.serve(Conversion, convert)
