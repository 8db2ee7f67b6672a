"""Attention over sequences that share their beginning, so that no token goes through the model twice."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fleet_node.contract.footprint import PLAIN_SCORES

Kernel = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def fused_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    return torch.nn.functional.scaled_dot_product_attention(query, key, value, mask)


def plain_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """On a CPU in bf16, over twice as fast as torch's kernel. It holds all its scores, so they must be few."""
    if query.shape[:-1].numel() * key.shape[-2] > PLAIN_SCORES:
        return fused_attention(query, key, value, mask)
    return torch.add(mask, query @ key.mT, alpha=query.shape[-1] ** -0.5).softmax(-1) @ value


@dataclass(frozen=True)
class Arithmetic:
    device: torch.device
    dtype: torch.dtype
    kernel: Kernel
    fold: int
    """How many heads share their keys. Folded into the token axis, they need no copy of the keys each."""

    def mask(self, visible: Tensor) -> Tensor:
        return torch.zeros_like(visible, dtype=self.dtype).masked_fill_(~visible, -math.inf)


class Tree:
    """One row without padding: a trunk, then branches that each see the trunk and themselves."""

    def __init__(self, trunk: Sequence[int], branches: Sequence[Sequence[int]], arithmetic: Arithmetic) -> None:
        self.trunk_length = fork = len(trunk)
        self._arithmetic, device = arithmetic, arithmetic.device
        sizes = torch.tensor([len(branch) for branch in branches], device=device)
        self.lengths = fork + sizes
        self.tips = fork + sizes.cumsum(0) - 1
        """Where each branch ends in the row."""
        depth = torch.arange(fork + max(map(len, branches)), device=device)
        # The places in the row of each whole sequence. A short one repeats its tip, which nothing earlier can see.
        on_branch = (depth + (self.tips + 1 - self.lengths)[:, None]).minimum(self.tips[:, None])
        self._paths = torch.where(depth < fork, depth, on_branch)
        causal = arithmetic.mask(depth[:, None] >= depth)
        self._masks = [part.repeat(arithmetic.fold, 1) for part in (causal[:fork, :fork], causal[fork:])]
        self._real = (depth[fork:] < self.lengths[:, None]).flatten().nonzero()[:, 0]
        self.tokens = torch.tensor([*trunk, *itertools.chain(*branches)], device=device)
        self.positions = torch.cat([depth[:fork], depth[fork:].repeat(len(branches))[self._real]])

    def sequences(self, states: Tensor, start: int = 0) -> Tensor:
        """From (tokens, heads, width) to (branches, heads, tokens, width)."""
        paths = self._paths[:, start:]
        return states.index_select(0, paths.flatten()).view(*paths.shape, *states.shape[1:]).transpose(1, 2)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        fork = self.trunk_length
        branches = self._attend(self.sequences(query, fork), self.sequences(key), self.sequences(value), self._masks[1])
        branches = branches.index_select(0, self._real)
        if not fork:
            return branches
        query, key, value = (one[None, :fork].transpose(1, 2) for one in (query, key, value))
        return torch.cat([self._attend(query, key, value, self._masks[0]), branches])

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        folded = query.reshape(len(query), key.shape[1], -1, query.shape[-1])
        return self._arithmetic.kernel(folded, key, value, mask).reshape(query.shape).transpose(1, 2).flatten(0, 1)


class Decoding:
    """A tree of prompts at first, and then one new token for each row at a time.

    Between calls of `resize`, its tensors keep their shapes and places, which a CUDA graph needs.
    """

    def __init__(self, prompts: Tree, branch_of_row: Tensor, room: int, arithmetic: Arithmetic) -> None:
        """`room` is for new tokens."""
        self.tokens, self.positions = prompts.tokens, prompts.positions
        self._prompts: Tree | None = prompts
        self._branch_of_row, self._arithmetic = branch_of_row, arithmetic
        self._lengths = prompts.lengths[branch_of_row]
        self._filled = int(self._lengths.max())
        places = torch.arange(_aligned(self._filled + room), device=arithmetic.device)
        self._mask = arithmetic.mask(places < self._lengths[:, None])[:, None, None]
        self._place = torch.zeros(1, dtype=torch.long, device=arithmetic.device)
        self._cache: list[Tensor] = []

    @property
    def is_full(self) -> bool:
        return self._filled == self._mask.shape[-1]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if self._prompts:
            for states in (key, value):
                half = states.new_zeros(len(self._mask), states.shape[1], self._mask.shape[-1], states.shape[2])
                half[:, :, : self._filled] = self._prompts.sequences(states)[self._branch_of_row]
                self._cache.append(half)
            return self._prompts.attend(layer, query, key, value)
        keys = self._cache[2 * layer].index_copy_(2, self._place, key[:, :, None])
        values = self._cache[2 * layer + 1].index_copy_(2, self._place, value[:, :, None])
        return self._arithmetic.kernel(query.unflatten(1, (key.shape[1], -1)), keys, values, self._mask).flatten(1, 2)

    def advance(self, tokens: Tensor) -> None:
        if self._prompts:
            self._prompts, self.tokens, self.positions = None, torch.empty_like(tokens), self._lengths - 1
        self.tokens.copy_(tokens)
        self.positions += 1
        self._place.fill_(self._filled)
        self._mask[..., self._filled] = 0
        self._filled += 1

    def resize(self, rows: Tensor, room: int) -> None:
        """Keep these rows, with room for so many more tokens."""
        more = max(0, _aligned(self._filled + room) - self._mask.shape[-1])
        for index, half in enumerate(self._cache):  # one at a time, so that the cache is never held twice
            half = half.index_select(0, rows) if len(rows) < len(half) else half
            self._cache[index] = torch.nn.functional.pad(half, (0, 0, 0, more)) if more else half
        self._mask = torch.nn.functional.pad(self._mask[rows], (0, more), value=-math.inf)
        self._lengths = self._lengths[rows]
        if not self._prompts:
            self.tokens, self.positions = self.tokens[rows], self.positions[rows]


def _aligned(length: int) -> int:
    return -(-length // 16) * 16
