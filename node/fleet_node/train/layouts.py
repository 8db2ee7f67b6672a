"""Attention over sequences that share their beginning, so that no token goes through the model twice.

A model that is switched to `ATTENTION` takes a `layout` argument, and the layout says which token sees which.
"""

import itertools
from collections.abc import Sequence
from typing import Any, Protocol

import torch
import transformers
from torch import Tensor

ATTENTION = "fleet_layout"


class Layout(Protocol):
    tokens: Tensor
    positions: Tensor

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """From (rows, heads, tokens, width) to (rows, tokens, heads, width)."""


def _through_layout(module: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, **given: Any) -> tuple[Any, None]:
    return given["layout"].attend(module.layer_idx, query, key, value), None


transformers.AttentionInterface.register(ATTENTION, _through_layout)


def _attend(query: Tensor, key: Tensor, value: Tensor, visible: Tensor) -> Tensor:
    """Heads that share their keys are folded into the token axis, which spares a copy of the keys for each."""
    rows, heads, length, width = query.shape
    folded = query.reshape(rows, key.shape[1], heads // key.shape[1] * length, width)
    mask = visible if length == 1 else visible.repeat(heads // key.shape[1], 1)
    output = torch.nn.functional.scaled_dot_product_attention(folded, key, value, mask)
    return output.reshape(query.shape).transpose(1, 2)


class Tree:
    """One row without padding: a trunk, then branches that each see the trunk and themselves."""

    def __init__(self, trunk: Sequence[int], branches: Sequence[Sequence[int]], device: torch.device) -> None:
        self.trunk_length = fork = len(trunk)
        sizes = torch.tensor([len(branch) for branch in branches], device=device)
        self.lengths = fork + sizes
        self.tips = fork + sizes.cumsum(0) - 1
        """Where each branch ends in the row."""
        depth = torch.arange(fork + max(map(len, branches)), device=device)
        # The places in the row of each whole sequence. A short one repeats its tip, which nothing earlier can see.
        on_branch = (depth + (self.tips + 1 - self.lengths)[:, None]).minimum(self.tips[:, None])
        self._paths = torch.where(depth < fork, depth, on_branch)
        self._causal = depth[:, None] >= depth
        self._real = (depth[fork:] < self.lengths[:, None]).nonzero(as_tuple=True)
        self.tokens = torch.tensor([[*trunk, *itertools.chain(*branches)]], device=device)
        self.positions = torch.cat([depth[:fork], fork + self._real[1]])[None]

    def sequences(self, states: Tensor, start: int = 0) -> Tensor:
        """From the one row to a row for each branch."""
        paths = self._paths[:, start:]
        picked = states[0].transpose(0, 1).index_select(0, paths.flatten())
        return picked.view(*paths.shape, *picked.shape[1:]).transpose(1, 2)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        fork = self.trunk_length
        trunk = _attend(query[:, :, :fork], key[:, :, :fork], value[:, :, :fork], self._causal[:fork, :fork])
        branches = _attend(self.sequences(query, fork), self.sequences(key), self.sequences(value), self._causal[fork:])
        return torch.cat([trunk[0], branches[self._real]])[None]


class Decoding:
    """A tree of prompts at first, and then one new token for each row at a time."""

    def __init__(self, prompts: Tree, branch_of_row: Tensor, layers: int, max_tokens: int) -> None:
        self.tokens, self.positions = prompts.tokens, prompts.positions
        self._prompts: Tree | None = prompts
        self._branch_of_row, self._layers = branch_of_row, layers
        self._lengths = prompts.lengths[branch_of_row, None]
        self._filled = int(self._lengths.max())
        places = torch.arange(self._filled + max_tokens, device=branch_of_row.device)
        self._visible = ((places < self._lengths) | (places >= self._filled))[:, None, None]
        self._cache = torch.empty(0)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        filled = self._filled
        if self._prompts:
            if layer == 0:
                rows, room = len(self._visible), self._visible.shape[-1]
                self._cache = value.new_empty(self._layers, 2, rows, key.shape[1], room, key.shape[3])
            for half, states in zip(self._cache[layer], (key, value), strict=True):
                half[:, :, :filled] = self._prompts.sequences(states)[self._branch_of_row]
            return self._prompts.attend(layer, query, key, value)
        keys, values = self._cache[layer, :, :, :, :filled]
        keys[:, :, -1:], values[:, :, -1:] = key, value
        return _attend(query, keys, values, self._visible[..., :filled])

    def advance(self, tokens: Tensor) -> None:
        self.tokens, self.positions = tokens[:, None], self._lengths
        self._prompts, self._lengths, self._filled = None, self._lengths + 1, self._filled + 1

    def keep(self, rows: Sequence[int]) -> list[int]:
        """Drop the other rows, and return the new order. The last rows fill the gaps, so few are copied."""
        gaps = sorted(set(range(len(rows))) - set(rows))
        fillers = dict(zip(gaps, rows[len(rows) - len(gaps) :], strict=True))
        for gap, row in fillers.items():
            self._cache[:, :, gap, :, : self._filled] = self._cache[:, :, row, :, : self._filled]
        order = [fillers.get(row, row) for row in range(len(rows))]
        self._cache, self._visible, self._lengths = (
            self._cache[:, :, : len(rows)],
            self._visible[order],
            self._lengths[order],
        )
        return order
