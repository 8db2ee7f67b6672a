"""The GRPO update.

It is `trl.GRPOTrainer` at its defaults: advantages scaled within each group, the loss averaged over every completion
token of the batch, no KL term, one optimiser step for each batch. With one step the ratio is 1 and clipping never
acts. Two shortcuts leave the gradient as it is: rollouts without an advantage are not run through the model, and
identical rollouts are run once.

A peer's text is off-policy, and its author's probabilities can be neither known nor trusted. So it is bounded twice.
Only its better rollouts count, because pushing down text that this model would not write has no end, and soon does it
harm. And a token that this model would hardly ever write is left out of the loss.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from fleet_node.contract.footprint import LOSS_TOKENS
from fleet_node.contract.spec import Training
from fleet_node.train.passes import Tokens
from fleet_node.train.policy import Policy, Rollout

LEAST_FOREIGN_LOG_PROB = math.log(1e-3)


@dataclass(frozen=True)
class Group:
    """Rollouts for one problem, each with the reward that this node gave it."""

    problem_id: int
    prompt: Tokens
    rollouts: Sequence[Rollout]
    rewards: Sequence[float]
    least_spread: float = 0.0
    is_foreign: bool = False

    @property
    def has_signal(self) -> bool:
        return len(set(self.rewards)) > 1

    @property
    def token_count(self) -> int:
        return sum(len(rollout.tokens) for rollout in self.rollouts)

    def advantages(self) -> dict[Tokens, float]:
        """The summed advantage of each distinct completion."""
        mean, spread = statistics.fmean(self.rewards), max(statistics.stdev(self.rewards), self.least_spread) + 1e-4
        summed: dict[Tokens, float] = defaultdict(float)
        for rollout, reward in zip(self.rollouts, self.rewards, strict=True):
            summed[rollout.tokens] += (reward - mean) / spread
        return {tokens: one for tokens, one in summed.items() if one > 0 or not self.is_foreign}


class Learner:
    def __init__(self, policy: Policy, training: Training) -> None:
        self.policy = policy
        self.training = training
        self.parameters = {name: p for name, p in policy.model.named_parameters() if p.requires_grad}
        self.optimiser = torch.optim.AdamW(
            self.parameters.values(), lr=training.learning_rate, weight_decay=0.0, fused=True
        )
        self._scaler = torch.amp.GradScaler(policy.device.type, init_scale=2**10, enabled=policy.dtype == torch.float16)

    def update(self, groups: Sequence[Group], micro_batch: int) -> float | None:
        """Take one optimiser step and return its loss, or None if the weights were left as they were."""
        if not any(group.has_signal for group in groups):
            return None
        loss = self.backward(groups, micro_batch)
        self._scaler.unscale_(self.optimiser)
        norm = torch.nn.utils.clip_grad_norm_(self.parameters.values(), self.training.max_grad_norm, foreach=True)
        if finite := bool(norm.isfinite()):
            self._scaler.step(self.optimiser)
        self._scaler.update()
        return loss if finite else None

    def backward(self, groups: Sequence[Group], micro_batch: int) -> float:
        self.optimiser.zero_grad()
        token_count = sum(group.token_count for group in groups)
        total = 0.0
        for group in (group for group in groups if group.has_signal):
            weighted = sorted(group.advantages().items(), key=lambda item: len(item[0]))
            for start in range(0, len(weighted), micro_batch):
                self.policy.check_stop()
                total += self._backward(group, weighted[start : start + micro_batch], token_count)
        return total

    def _backward(self, group: Group, weighted: Sequence[tuple[Tokens, float]], token_count: int) -> float:
        """The loss goes back to the states a few tokens at a time, so that all the logits never exist at once."""
        states = self.policy.states(group.prompt, [tokens for tokens, _ in weighted])
        tokens = torch.tensor([token for tokens, _ in weighted for token in tokens], device=states.device)
        shares = torch.tensor([a / token_count for tokens, a in weighted for _ in tokens], device=states.device)
        gradients, total = [], torch.zeros((), device=states.device)
        for some, their_tokens, their_shares in zip(
            *(t.split(LOSS_TOKENS) for t in (states.detach(), tokens, shares)), strict=True
        ):
            log_probs = self.policy.log_probs(some.requires_grad_(), their_tokens, self.training.temperature)
            kept = their_shares * (log_probs > LEAST_FOREIGN_LOG_PROB) if group.is_foreign else their_shares
            loss = -(torch.exp(log_probs - log_probs.detach()) * kept).sum()
            gradients += torch.autograd.grad(self._scaler.scale(loss), some)
            total += loss.detach()
        states.backward(torch.cat(gradients))
        return total.item()
