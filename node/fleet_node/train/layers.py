"""The decoder of Llama, Qwen2 and Qwen3, for sampling and for the update alike.

The weights stay transformers' and peft's own. Their forward is left out because it measures slow: it makes three
times as many calls, and keeps fp32 copies for the backward pass.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
import torch.utils.checkpoint
from torch import Tensor, nn
from torch.nn import functional

Linear = Callable[[Tensor], Tensor]


class Layout(Protocol):
    """Says which token sees which."""

    tokens: Tensor
    positions: Tensor

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Each is (tokens, heads, width), and so is the result."""


class _Normed(torch.autograd.Function):
    """RMS norm with a frozen weight. It keeps only its input."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        context.save_for_backward(x, weight)
        context.epsilon = epsilon
        return functional.rms_norm(x, x.shape[-1:], eps=epsilon).mul_(weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        x, weight = context.saved_tensors
        scale = x.float().square().mean(-1, keepdim=True).add_(context.epsilon).rsqrt_()
        unit, scaled = x * scale, gradient * weight * scale
        return scaled.addcmul_(unit, (scaled * unit).mean(-1, keepdim=True), value=-1).to(x.dtype), None, None


class _Gated(torch.autograd.Function):
    """silu(gate) * up, of the two side by side. It keeps only its input."""

    @staticmethod
    def forward(context: Any, both: Tensor) -> Tensor:
        context.save_for_backward(both)
        gate, up = both.chunk(2, -1)
        return functional.silu(gate).mul_(up)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        (both,) = context.saved_tensors
        (gate, up), (for_gate, for_up) = both.chunk(2, -1), (result := torch.empty_like(both)).chunk(2, -1)
        torch.ops.aten.silu_backward.grad_input(gradient * up, gate, grad_input=for_gate)
        torch.mul(functional.silu(gate), gradient, out=for_up)
        return result


def _joined(parameters: Sequence[nn.Parameter]) -> Tensor:
    """One tensor, of which each parameter becomes a view, so nothing is held twice."""
    whole = torch.cat([parameter.data for parameter in parameters])
    for parameter, part in zip(parameters, whole.split([len(one) for one in parameters]), strict=True):
        parameter.data = part
    return whole


class _Projection:
    """Adapted linear layers that share their input, as one. LoRA is never merged, so bf16 cannot round it away."""

    def __init__(self, *layers: Any) -> None:
        self._layers, bases = layers, [layer.base_layer for layer in layers]
        self._base: Linear = lambda x: torch.cat([base(x) for base in bases], -1)
        if type(bases[0]) is nn.Linear:  # and not in 4 bits
            bias = None if bases[0].bias is None else _joined([base.bias for base in bases])
            self._base = functools.partial(
                functional.linear, weight=_joined([base.weight for base in bases]), bias=bias
            )

    def now(self, dtype: torch.dtype) -> Linear:
        """With the adapter as it is."""
        down = torch.cat([layer.lora_A["default"].weight for layer in self._layers]).to(dtype)
        ups = [(layer.lora_B["default"].weight.t() * layer.scaling["default"]).to(dtype) for layer in self._layers]
        up = torch.block_diag(*ups)
        return lambda x: self._base(x).addmm_(functional.linear(x, down), up)


class _Block:
    def __init__(self, index: int, layer: Any, config: Any) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self._index, self._epsilon, self._width = index, config.rms_norm_eps, attention.head_dim
        self._heads = [config.num_attention_heads, config.num_key_value_heads]
        self._norms = layer.input_layernorm.weight, layer.post_attention_layernorm.weight
        self._head_norm = None
        if hasattr(attention, "q_norm"):
            norms = zip((attention.q_norm, attention.k_norm), self._heads, strict=True)
            self._head_norm = torch.cat([norm.weight.expand(heads, -1) for norm, heads in norms])
        self.projections = [
            _Projection(attention.q_proj, attention.k_proj, attention.v_proj),
            _Projection(attention.o_proj),
            _Projection(mlp.gate_proj, mlp.up_proj),
            _Projection(mlp.down_proj),
        ]

    def __call__(self, x: Tensor, linears: Sequence[Linear], cos: Tensor, sin: Tensor, layout: Layout) -> Tensor:
        to_heads, from_heads, widen, narrow = linears
        heads = to_heads(_Normed.apply(x, self._norms[0], self._epsilon)).view(len(x), -1, self._width)
        turning, value = heads.split([sum(self._heads), self._heads[1]], 1)
        if self._head_norm is not None:
            turning = _Normed.apply(turning, self._head_norm, self._epsilon)
        query, key = (turning * cos).addcmul_(turning.roll(self._width // 2, -1), sin).split(self._heads, 1)
        x = x + from_heads(layout.attend(self._index, query, key, value).flatten(1))
        return x + narrow(_Gated.apply(widen(_Normed.apply(x, self._norms[1], self._epsilon))))


class Decoder:
    def __init__(self, model: Any, recomputes: bool) -> None:
        """`model` has been given its adapter. One that `recomputes` keeps only each layer's input."""
        self._model, self._recomputes = model.model, recomputes
        self._blocks = [_Block(index, layer, model.config) for index, layer in enumerate(model.model.layers)]
        for parameter in model.parameters():
            if parameter.device.type == "cpu" and not parameter.untyped_storage().resizable():
                parameter.data = parameter.data.clone()  # or the whole file of weights would stay in memory too

    def now(self) -> Callable[[Layout], Tensor]:
        """From a layout to its tokens' last states, with the adapter as it is."""
        dtype = self._model.norm.weight.dtype
        return functools.partial(
            self._states, [[one.now(dtype) for one in block.projections] for block in self._blocks]
        )

    def _states(self, linears: Sequence[Sequence[Linear]], layout: Layout) -> Tensor:
        model = self._model
        x = model.embed_tokens(layout.tokens)
        cos, sin = (one[0, :, None] for one in model.rotary_emb(x, layout.positions[None]))
        sin = torch.cat([-sin[..., : sin.shape[-1] // 2], sin[..., sin.shape[-1] // 2 :]], -1)
        for block, its_linears in zip(self._blocks, linears, strict=True):
            if self._recomputes and torch.is_grad_enabled():
                x = torch.utils.checkpoint.checkpoint(block, x, its_linears, cos, sin, layout, use_reentrant=False)
            else:
                x = block(x, its_linears, cos, sin, layout)
        states: Tensor = _Normed.apply(x, model.norm.weight, model.config.rms_norm_eps)
        return states
