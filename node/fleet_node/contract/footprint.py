"""How much memory a run needs at its longest batch, from the model's config.json alone."""

from pydantic import AliasChoices, ConfigDict, Field

from fleet_node.contract.spec import Lora, Size, Training
from fleet_node.contract.value import Positive, Value

MIB = 2**20
_PROCESS_MIB = {"cuda": 800, "cpu": 1200}  # the CUDA context and kernels; on a CPU, Python and torch
_FRAGMENTATION = 1.25
_FOUR_BIT_BYTES = 0.53  # NF4 with doubly quantised scales
_LOGIT_COPIES = 5  # fp32 copies alive in a backward pass, or while sampling one token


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


def peak_mib(shape: Shape, lora: Lora, training: Training, size: Size) -> int:
    width = 4 if size.precision == "fp32" else 2
    weights = shape.embedding_parameters * width + shape.linear_parameters * (
        _FOUR_BIT_BYTES if size.four_bit else width
    )
    adapter = shape.lora_parameters(lora) * 4 * 4  # fp32 weights, gradients and Adam's two moments
    length = training.max_prompt_length + training.max_completion_length
    logits_per_token = shape.vocab_size * 4 * _LOGIT_COPIES

    cache = length * shape.num_hidden_layers * 2 * shape.kv_width * width
    prefill = training.max_prompt_length * 4 * (shape.hidden_size + shape.mlp_width) * width
    sampling = size.groups * training.num_generations * (cache + prefill + logits_per_token)

    layer = (10 * shape.hidden_size + 4 * shape.query_width + 5 * shape.mlp_width) * width
    if size.gradient_checkpointing:
        kept = shape.num_hidden_layers * shape.hidden_size * width + 2 * layer
    else:
        kept = shape.num_hidden_layers * layer
    updating = size.micro_batch * (length * kept + training.max_completion_length * logits_per_token)

    return _PROCESS_MIB[size.device] + round((weights + adapter + _FRAGMENTATION * max(sampling, updating)) / MIB)
