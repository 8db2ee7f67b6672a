"""How much memory a run needs at its longest batch, from the model's config.json alone."""

from pydantic import AliasChoices, ConfigDict, Field

from fleet_node.contract.spec import Lora, Size, Training
from fleet_node.contract.value import Positive, Value

MIB = 2**20
PROCESS_MIB = {"cuda": 800, "cpu": 1200}  # the CUDA context and kernels; on a CPU, Python and torch
_FRAGMENTATION = 1.15
_FOUR_BIT_BYTES = 0.53  # NF4 with doubly quantised scales
LOSS_TOKENS = 128
"""The loss holds the logits of so many at a time."""
PLAIN_SCORES = 2**22
"""The most attention scores that are held at once, where that is quicker."""


class Shape(Value):
    model_config = ConfigDict(populate_by_name=True)

    hidden_size: Positive = Field(validation_alias=AliasChoices("hidden_size", "n_embd"))
    num_hidden_layers: Positive = Field(validation_alias=AliasChoices("num_hidden_layers", "n_layer"))
    num_attention_heads: Positive = Field(validation_alias=AliasChoices("num_attention_heads", "n_head"))
    vocab_size: Positive
    intermediate_size: Positive | None = None
    num_key_value_heads: Positive | None = None
    head_dim: Positive | None = None
    tie_word_embeddings: bool = False
    experts: int | None = Field(default=None, validation_alias=AliasChoices("num_experts", "num_local_experts"))
    model_type: str | None = None
    hidden_act: str | None = "silu"
    use_sliding_window: bool = False

    @property
    def is_streamlined(self) -> bool:
        """Whether a node runs it through its own decoder, and not through transformers'."""
        is_known = self.model_type in ("llama", "qwen2", "qwen3")
        return is_known and self.hidden_act == "silu" and not self.use_sliding_window

    @property
    def head_width(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def query_width(self) -> int:
        return self.num_attention_heads * self.head_width

    @property
    def kv_width(self) -> int:
        return (self.num_key_value_heads or self.num_attention_heads) * self.head_width

    @property
    def mlp_width(self) -> int:
        return self.intermediate_size or 4 * self.hidden_size

    @property
    def linear_widths(self) -> list[int]:
        """The side of each linear map in a layer that is not `hidden_size`."""
        return [self.query_width] * 2 + [self.kv_width] * 2 + [self.mlp_width * (self.experts or 1)] * 3

    @property
    def linear_parameters(self) -> int:
        return self.num_hidden_layers * self.hidden_size * sum(self.linear_widths)

    @property
    def embedding_parameters(self) -> int:
        return self.vocab_size * self.hidden_size * (1 if self.tie_word_embeddings else 2)

    @property
    def parameters(self) -> int:
        return self.linear_parameters + self.embedding_parameters

    def lora_parameters(self, lora: Lora) -> int:
        return self.num_hidden_layers * lora.r * sum(self.hidden_size + width for width in self.linear_widths)


def _width(size: Size) -> int:
    return 4 if size.precision == "fp32" else 2


def lasting_bytes(shape: Shape, lora: Lora, size: Size) -> float:
    """The weights, and in fp32 the adapter, its gradients and Adam's two moments."""
    linear = shape.linear_parameters * (_FOUR_BIT_BYTES if size.four_bit else _width(size))
    return shape.embedding_parameters * _width(size) + linear + shape.lora_parameters(lora) * 4 * 4


def sampling_bytes(shape: Shape, lora: Lora, training: Training, size: Size) -> float:
    width, rows, prompt = _width(size), size.groups * training.num_generations, training.max_prompt_length
    cache = rows * (prompt + training.max_completion_length) * shape.num_hidden_layers * 2 * shape.kv_width * width
    if not shape.is_streamlined:
        return cache + rows * (prompt * 4 * (shape.hidden_size + shape.mlp_width) * width + shape.vocab_size * 20)
    prefill = size.groups * prompt * (3 * shape.hidden_size + 2 * shape.query_width + 3 * shape.mlp_width) * width
    drawing = rows * shape.vocab_size * (width + 8)
    return cache + max(prefill, drawing) + _working_weights(shape, lora, size)


def updating_bytes(shape: Shape, lora: Lora, training: Training, size: Size) -> float:
    width, prompt, completion = _width(size), training.max_prompt_length, training.max_completion_length
    rows, layers, hidden = min(size.micro_batch, training.num_generations), shape.num_hidden_layers, shape.hidden_size
    if shape.is_streamlined:
        tokens, logits = (
            prompt + rows * completion,
            min(LOSS_TOKENS, rows * completion) * shape.vocab_size * (8 + 2 * width),
        )
        each = 4 * hidden + 3 * shape.query_width + 3 * shape.mlp_width + 7 * lora.r
        each += (shape.query_width + 2 * shape.kv_width) * (shape.model_type == "qwen3")
        layer = (tokens * each + rows * (prompt + completion) * 2 * shape.kv_width) * width
        if size.device == "cpu" and size.precision == "bf16":
            layer += min(PLAIN_SCORES, rows * shape.num_attention_heads * completion * (prompt + completion)) * width
    else:
        tokens, logits = rows * (prompt + completion), rows * completion * shape.vocab_size * 20
        layer = tokens * (10 * hidden + 4 * shape.query_width + 5 * shape.mlp_width) * 4
    backward = tokens * (2 * hidden + 4 * shape.mlp_width) * width
    if size.gradient_checkpointing:
        held = layers * tokens * hidden * width + max(layer + backward, logits)
    else:
        held = layers * layer + max(backward, logits)
    return held + _working_weights(shape, lora, size)


def _working_weights(shape: Shape, lora: Lora, size: Size) -> float:
    """The adapter in the model's precision, with its projections side by side, and one 4-bit matrix unpacked."""
    ups = 3 * (shape.query_width + 2 * shape.kv_width) + 4 * shape.mlp_width + 2 * shape.hidden_size
    downs = 5 * shape.hidden_size + shape.query_width + shape.mlp_width
    unpacked = size.four_bit * shape.hidden_size * shape.mlp_width
    return (shape.num_hidden_layers * lora.r * (ups + downs) + unpacked) * _width(size)


def peak_mib(shape: Shape, lora: Lora, training: Training, size: Size) -> int:
    passing = max(part(shape, lora, training, size) for part in (sampling_bytes, updating_bytes))
    return PROCESS_MIB[size.device] + round((lasting_bytes(shape, lora, size) + _FRAGMENTATION * passing) / MIB)
