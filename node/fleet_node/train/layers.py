"""Leaner forwards for the layers that measure slow. The modules and their weights stay peft's and transformers' own."""

import types
from collections.abc import Callable
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn


def _adapted(layer: Any, x: Tensor) -> Tensor:
    """peft's forward copies its input to fp32 and back, and keeps that copy for the backward pass."""
    output = layer.base_layer(x)
    down, up = layer.lora_A["default"].weight, layer.lora_B["default"].weight
    narrow = nn.functional.linear(x, down).flatten(0, -2)
    return torch.addmm(output.flatten(0, -2), narrow, up.t(), alpha=layer.scaling["default"]).view(output.shape)


class _Gated(torch.autograd.Function):
    """silu(gate) * up, which keeps its two inputs for the backward pass and not also the activation."""

    @staticmethod
    def forward(context: Any, gate: Tensor, up: Tensor) -> Tensor:
        context.save_for_backward(gate, up)
        return nn.functional.silu(gate).mul_(up)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        gate, up = context.saved_tensors
        return torch.ops.aten.silu_backward(gradient * up, gate), nn.functional.silu(gate).mul_(gradient)


def _mlp(layer: Any, x: Tensor) -> Tensor:
    output: Tensor = layer.down_proj(_Gated.apply(layer.gate_proj(x), layer.up_proj(x)))
    return output


def _leaner_forward(module: Any) -> Callable[[Any, Tensor], Tensor] | None:
    if isinstance(module, LoraLayer):
        return _adapted if isinstance(module.base_layer, nn.Linear) else None
    is_gated = type(module).__name__ in ("LlamaMLP", "Qwen2MLP", "Qwen3MLP") and module.config.hidden_act == "silu"
    return _mlp if is_gated else None


def streamline(model: nn.Module) -> None:
    """Afterwards the adapter can no longer be merged or switched off."""
    for module in model.modules():
        if forward := _leaner_forward(module):
            module.forward = types.MethodType(forward, module)
