"""Looks inside a policy, for tests and benchmarks."""

import weakref
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fleet_node.train import passes


def log_probs_three_ways(policy, prompt, length):
    """Of eight rollouts' tokens: as the sampler had them, as the update has them, and as the base model would."""
    draw, drawn = passes.draw, []

    def noting(logits, temperature):
        tokens = draw(logits, temperature)
        drawn.append((tokens, logits.float().log_softmax(-1).gather(1, tokens[:, None])[:, 0]))
        return tokens

    with (
        mock.patch.object(passes, "draw", noting),
        mock.patch.object(policy.model.generation_config, "eos_token_id", []),
    ):
        policy.complete([prompt] * 8, length, 1.0)
    tokens, sampled = (torch.stack(part, 1) for part in zip(*drawn, strict=True))

    def forward():
        return policy.log_probs(policy.states(prompt, [*map(tuple, tokens.tolist())]), tokens.flatten(), 1.0).detach()

    trained = forward()
    with policy.untrained():
        return sampled.flatten(), trained, forward()


class Allocations(TorchDispatchMode):
    """`peak` is the most bytes that tensors made within it have held at once."""

    def __init__(self):
        super().__init__()
        self.peak, self._now, self._known = 0, 0, set()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        given = {id(one.untyped_storage()) for one in tree_leaves((arguments, options)) if torch.is_tensor(one)}
        result = function(*arguments, **options or {})
        for storage in (one.untyped_storage() for one in tree_leaves(result) if torch.is_tensor(one)):
            if id(storage) not in given and id(storage) not in self._known:
                self._known.add(id(storage))
                self._now += storage.nbytes()
                weakref.finalize(storage, self._free, id(storage), storage.nbytes())
        self.peak = max(self.peak, self._now)
        return result

    def _free(self, key, size):
        self._known.discard(key)
        self._now -= size
