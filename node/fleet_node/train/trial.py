"""At a GPU node's start: it is held to its share of the card, and tries the largest batch that it could meet."""

import random

import torch

from fleet_node.contract.footprint import MIB, PROCESS_MIB
from fleet_node.contract.spec import Size
from fleet_node.train.grpo import Group, Learner
from fleet_node.train.policy import Rollout


def try_worst_case(learner: Learner, size: Size) -> None:
    """It changes no weight. Raises torch.OutOfMemoryError."""
    policy, training, dice = learner.policy, learner.training, random.Random(0)
    words = range(policy.model.get_input_embeddings().num_embeddings)

    def tokens(count: int) -> tuple[int, ...]:
        return tuple(dice.choices(words, k=count))

    # Adam's moments come with the first update, and gradients last from one update to the next.
    copies = 1 if learner.optimiser.state else 3
    learner.optimiser.zero_grad()
    held = [torch.empty_like(one) for _ in range(copies) for one in learner.parameters.values()]
    prompts = [tokens(training.max_prompt_length) for _ in range(size.groups)]
    policy.try_sampling(prompts * training.num_generations, training.max_completion_length)
    del held[: len(learner.parameters)]
    count = max(2, min(size.micro_batch, training.num_generations))
    rollouts = [Rollout(tokens(training.max_completion_length), "", finished=False) for _ in range(count)]
    learner.backward([Group(0, prompts[0], rollouts, [*range(count)])] * 2, size.micro_batch)
    learner.optimiser.zero_grad()


def keep_within(vram_mib: int) -> None:
    """Left alone, torch would hold on to all that it could get of a card which others share."""
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(min(1.0, max(0, vram_mib - PROCESS_MIB["cuda"]) * MIB / total))
