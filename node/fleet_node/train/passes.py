"""The two things asked of a model: to continue prompts, and to give the logits behind completions."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from pydantic import ValidationError
from torch import Tensor

from fleet_node.contract.footprint import Shape
from fleet_node.train import layouts
from fleet_node.train.layers import Decoder
from fleet_node.train.layouts import Arithmetic, Decoding, Tree
from fleet_node.train.replay import Replayer

Tokens = tuple[int, ...]
_CPU_ROOM, _CPU_ROWS, _FEWEST_GRAPH_ROWS = 16, 2, 16
OnEnd = Callable[[int, list[int]], None]
"""May be told of a prompt's place and its new tokens as soon as they have ended."""


def _unheeded(place: int, tokens: list[int]) -> None:
    pass


class Passes(Protocol):
    def sample(
        self, prompts: Sequence[Tokens], max_tokens: int, temperature: float, on_end: OnEnd = _unheeded
    ) -> list[list[int]]:
        """New tokens for each prompt. Whatever follows an end token means nothing."""

    def try_sampling(self, prompts: Sequence[Tokens], max_tokens: int) -> None: ...

    def states(self, prompt: Tokens, completions: Sequence[Tokens]) -> Tensor:
        """A row for each token of each completion in turn."""

    def logits(self, states: Tensor) -> Tensor:
        """For any of those rows."""


def passes_for(model: Any, should_stop: Callable[[], bool], recomputes: bool = False) -> Passes:
    """`model` has been given its adapter."""
    with contextlib.suppress(ValidationError):
        if Shape.model_validate(model.config.to_dict()).is_streamlined:
            return SharedPasses(model, should_stop, recomputes)
    if recomputes:
        model.activation_checkpointing_enable({"use_reentrant": False})
    return PlainPasses(model, should_stop)


def tempered(logits: Tensor, temperature: float) -> Tensor:
    return logits.float() if temperature == 1 else logits.float() / temperature


def draw(logits: Tensor, temperature: float) -> Tensor:
    """A token for each row. It takes one random number a row, where torch.multinomial takes one for each word."""
    if not temperature:
        return logits.argmax(-1)
    mass = tempered(logits, temperature).softmax(-1).cumsum_(-1)
    total = mass[:, -1:]
    if not total.isfinite().all():
        raise FloatingPointError(f"the model's logits are not finite in {logits.dtype}")
    return torch.searchsorted(mass, (1 - torch.rand_like(total)) * total)[:, 0]


def _common_start(sequences: Sequence[Tokens]) -> list[int]:
    columns = zip(*sequences, strict=False)
    return [column[0] for column in itertools.takewhile(lambda column: len(set(column)) == 1, columns)]


class SharedPasses:
    """What sequences have in common is computed once, and finished rollouts leave the batch."""

    def __init__(self, model: Any, should_stop: Callable[[], bool], recomputes: bool) -> None:
        self._model, self._should_stop, self._decoder = model, should_stop, Decoder(model, recomputes)
        self.replayer = Replayer(is_on=model.device.type == "cuda")
        # Keys with a bias, as Qwen2's are, give scores that are too large for bf16 to tell apart.
        is_unbiased = model.model.layers[0].self_attn.k_proj.base_layer.bias is None
        is_plain = (model.device.type, model.dtype) == ("cpu", torch.bfloat16) and is_unbiased
        kernel = layouts.plain_attention if is_plain else layouts.fused_attention
        fold = model.config.num_attention_heads // model.config.num_key_value_heads
        self._arithmetic = Arithmetic(model.device, model.dtype, kernel, fold)

    def sample(
        self, prompts: Sequence[Tokens], max_tokens: int, temperature: float, on_end: OnEnd = _unheeded
    ) -> list[list[int]]:
        return self._sample(prompts, max_tokens, temperature, on_end, self._room(max_tokens - 1))

    def try_sampling(self, prompts: Sequence[Tokens], max_tokens: int) -> None:
        self._sample(prompts, min(3, max_tokens), 1.0, _unheeded, max_tokens - 1)

    def _sample(
        self, prompts: Sequence[Tokens], max_tokens: int, temperature: float, on_end: OnEnd, room: int
    ) -> list[list[int]]:
        states, head, device = self._decoder.now(), self._model.lm_head, self._model.device
        branch_of = {prompt: branch for branch, prompt in enumerate(dict.fromkeys(prompts))}
        trunk = _common_start([prompt[:-1] for prompt in branch_of])
        tree = Tree(trunk, [prompt[len(trunk) :] for prompt in branch_of], self._arithmetic)
        branch_of_row = torch.tensor([branch_of[prompt] for prompt in prompts], device=device)
        decoding = Decoding(tree, branch_of_row, room, self._arithmetic)

        logits, step = head(states(decoding)[tree.tips])[branch_of_row], None
        completions: list[list[int]] = [[] for _ in prompts]
        places, ended, ends = list(range(len(prompts))), set[int](), self._model.generation_config.eos_token_id
        for length in itertools.count(1):
            tokens = draw(logits, temperature)
            for place, token in (pair for pair in zip(places, tokens.tolist(), strict=True) if pair[0] not in ended):
                completions[place].append(token)
                if token in ends:
                    ended.add(place)
                    on_end(place, completions[place])
            if len(ended) == len(prompts) or length == max_tokens or self._should_stop():
                break
            if (count := self._rows(len(prompts) - len(ended), len(places))) < len(places) or decoding.is_full:
                rows = sorted(sorted(range(len(places)), key=lambda row: places[row] in ended)[:count])
                decoding.resize(kept := torch.tensor(rows, device=device), self._room(max_tokens - length))
                places, tokens, step = [places[row] for row in rows], tokens[kept], None
            decoding.advance(tokens)
            step = step or self.replayer.record(lambda: head(states(decoding)))
            logits = step()
        return completions

    def _room(self, tokens_left: int) -> int:
        """A graph is captured anew for each shape, so it gets all its room at once."""
        return tokens_left if self._model.device.type == "cuda" or self.replayer.is_on else min(tokens_left, _CPU_ROOM)

    def _rows(self, unfinished: int, rows: int) -> int:
        """Finished rows stay for a while, so that there are few shapes."""
        if self.replayer.is_on:
            return rows if unfinished > rows // 2 else min(rows, max(unfinished, _FEWEST_GRAPH_ROWS))
        return min(rows, -(-unfinished // _CPU_ROWS) * _CPU_ROWS)

    def states(self, prompt: Tokens, completions: Sequence[Tokens]) -> Tensor:
        tree = Tree(prompt[:-1], [prompt[-1:] + tokens[:-1] for tokens in completions], self._arithmetic)
        return self._decoder.now()(tree)[tree.trunk_length :]

    def logits(self, states: Tensor) -> Tensor:
        logits: Tensor = self._model.lm_head(states)
        return logits


class PlainPasses:
    """transformers' own way, with a padded row for each sequence. It suits any causal model."""

    def __init__(self, model: Any, should_stop: Callable[[], bool]) -> None:
        from trl.trainer.utils import disable_dropout_in_model, pad  # it brings 90 MB of libraries with it

        disable_dropout_in_model(model)
        self._model, self._should_stop, self._pad = model, should_stop, pad

    def sample(
        self, prompts: Sequence[Tokens], max_tokens: int, temperature: float, on_end: OnEnd = _unheeded
    ) -> list[list[int]]:
        self._model.eval()
        rows = [torch.tensor(prompt, device=self._model.device) for prompt in prompts]
        input_ids = self._pad(rows, self._model.generation_config.pad_token_id, "left")
        output = self._model.generate(
            input_ids=input_ids,
            attention_mask=self._pad([torch.ones_like(row) for row in rows], 0, "left"),
            max_new_tokens=max_tokens,
            stopping_criteria=[lambda *_, **__: self._should_stop()],
            do_sample=bool(temperature),
            temperature=temperature or 1.0,
            top_k=0,
        )
        completions: list[list[int]] = output[:, input_ids.shape[1] :].tolist()
        return completions

    def try_sampling(self, prompts: Sequence[Tokens], max_tokens: int) -> None:
        """Its cache grows as it goes, so the prompts are made as long as they would become."""
        self.sample([(prompt * (1 + max_tokens))[: len(prompt) + max_tokens - 1] for prompt in prompts], 1, 1.0)

    def logits(self, states: Tensor) -> Tensor:
        return states

    def states(self, prompt: Tokens, completions: Sequence[Tokens]) -> Tensor:
        """The logits themselves, because some models scale or cap them after their head."""
        longest = max(map(len, completions))
        self._model.train(torch.is_grad_enabled())  # transformers recomputes only in that mode
        # Padding is on the right, where causal attention hides it.
        inputs = self._pad([torch.tensor(prompt + tokens[:-1], device=self._model.device) for tokens in completions])
        output = self._model(inputs, attention_mask=torch.ones_like(inputs), logits_to_keep=longest, use_cache=False)
        rows = zip(output.logits[:, -longest:], completions, strict=True)
        return torch.cat([row[: len(tokens)] for row, tokens in rows])
