"""The two things asked of a model: to continue prompts, and to give the logits behind completions."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from trl.trainer.utils import pad

from fleet_node.train.layouts import ATTENTION, Decoding, Layout, Tree

Tokens = tuple[int, ...]
_FULL_ATTENTION = {"llama", "qwen2", "qwen3"}
OnEnd = Callable[[int, list[int]], None]
"""May be told of a prompt's place and its new tokens as soon as they have ended."""


def _unheeded(place: int, tokens: list[int]) -> None:
    pass


class Passes(Protocol):
    def sample(
        self, prompts: Sequence[Tokens], max_tokens: int, temperature: float, on_end: OnEnd = _unheeded
    ) -> list[list[int]]:
        """New tokens for each prompt. Whatever follows an end token means nothing."""

    def states(self, prompt: Tokens, completions: Sequence[Tokens]) -> Tensor:
        """A row for each token of each completion in turn."""

    def logits(self, states: Tensor) -> Tensor:
        """For any of those rows."""


def passes_for(model: Any, should_stop: Callable[[], bool]) -> Passes:
    is_known = model.config.model_type in _FULL_ATTENTION and not getattr(model.config, "sliding_window", None)
    return (SharedPasses if is_known else PlainPasses)(model, should_stop)


def draw(logits: Tensor, temperature: float) -> Tensor:
    """A token for each row. It takes one random number a row, where torch.multinomial takes one for each word."""
    if not temperature:
        return logits.argmax(-1)
    mass = (logits.float() / temperature).softmax(-1).cumsum(-1)
    total = mass[:, -1:]
    if not total.isfinite().all():
        raise FloatingPointError(f"the model's logits are not finite in {logits.dtype}")
    return torch.searchsorted(mass, (1 - torch.rand_like(total)) * total)[:, 0]


def _common_start(sequences: Sequence[Tokens]) -> list[int]:
    columns = zip(*sequences, strict=False)
    return [column[0] for column in itertools.takewhile(lambda column: len(set(column)) == 1, columns)]


class SharedPasses:
    """What sequences have in common is computed once, and a finished rollout costs nothing more."""

    def __init__(self, model: Any, should_stop: Callable[[], bool]) -> None:
        model.set_attn_implementation(ATTENTION)
        self._model, self._should_stop = model, should_stop

    def sample(
        self, prompts: Sequence[Tokens], max_tokens: int, temperature: float, on_end: OnEnd = _unheeded
    ) -> list[list[int]]:
        model, ends = self._model, self._model.generation_config.eos_token_id
        branch_of = {prompt: branch for branch, prompt in enumerate(dict.fromkeys(prompts))}
        trunk = _common_start([prompt[:-1] for prompt in branch_of])
        tree = Tree(trunk, [prompt[len(trunk) :] for prompt in branch_of], model.device)
        branch_of_row = torch.tensor([branch_of[prompt] for prompt in prompts], device=model.device)
        decoding = Decoding(tree, branch_of_row, model.config.num_hidden_layers, max_tokens)

        logits = model.lm_head(self._states(decoding)[0, tree.tips])[branch_of_row]
        completions: list[list[int]] = [[] for _ in prompts]
        unfinished = list(range(len(prompts)))
        for length in itertools.count(1):
            tokens, rows = draw(logits, temperature), []
            for row, (place, token) in enumerate(zip(unfinished, tokens.tolist(), strict=True)):
                completions[place].append(token)
                on_end(place, completions[place]) if token in ends else rows.append(row)
            if not rows or length == max_tokens or self._should_stop():
                break
            rows = decoding.keep(rows)
            unfinished = [unfinished[row] for row in rows]
            decoding.advance(tokens[rows])
            logits = model.lm_head(self._states(decoding)[:, 0])
        return completions

    def states(self, prompt: Tokens, completions: Sequence[Tokens]) -> Tensor:
        tree = Tree(prompt[:-1], [prompt[-1:] + tokens[:-1] for tokens in completions], self._model.device)
        return self._states(tree)[0, tree.trunk_length :]

    def logits(self, states: Tensor) -> Tensor:
        logits: Tensor = self._model.lm_head(states)
        return logits

    def _states(self, layout: Layout) -> Tensor:
        output = self._model.model(layout.tokens, position_ids=layout.positions, use_cache=False, layout=layout)
        states: Tensor = output.last_hidden_state
        return states


class PlainPasses:
    """transformers' own way, with a padded row for each sequence. It suits any causal model."""

    def __init__(self, model: Any, should_stop: Callable[[], bool]) -> None:
        self._model, self._should_stop = model, should_stop

    def sample(
        self, prompts: Sequence[Tokens], max_tokens: int, temperature: float, on_end: OnEnd = _unheeded
    ) -> list[list[int]]:
        rows = [torch.tensor(prompt, device=self._model.device) for prompt in prompts]
        input_ids = pad(rows, self._model.generation_config.pad_token_id, "left")
        output = self._model.generate(
            input_ids=input_ids,
            attention_mask=pad([torch.ones_like(row) for row in rows], 0, "left"),
            max_new_tokens=max_tokens,
            stopping_criteria=[lambda *_, **__: self._should_stop()],
            do_sample=bool(temperature),
            temperature=temperature or 1.0,
            top_k=0,
        )
        completions: list[list[int]] = output[:, input_ids.shape[1] :].tolist()
        return completions

    def logits(self, states: Tensor) -> Tensor:
        return states

    def states(self, prompt: Tokens, completions: Sequence[Tokens]) -> Tensor:
        """The logits themselves, because some models scale or cap them after their head."""
        longest = max(map(len, completions))
        # Padding is on the right, where causal attention hides it.
        inputs = pad([torch.tensor(prompt + tokens[:-1], device=self._model.device) for tokens in completions])
        output = self._model(inputs, attention_mask=torch.ones_like(inputs), logits_to_keep=longest, use_cache=False)
        rows = zip(output.logits[:, -longest:], completions, strict=True)
        return torch.cat([row[: len(tokens)] for row, tokens in rows])
