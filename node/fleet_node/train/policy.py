"""A base model with a LoRA adapter, and the ways between text and tokens."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import LoraLayer

from fleet_node.contract.files import MODELS_VARIABLE
from fleet_node.contract.footprint import LOSS_TOKENS
from fleet_node.contract.spec import Run, Size, Weights
from fleet_node.train.passes import PlainPasses, Tokens, passes_for, tempered

# On a CPU, torch keeps a bf16 kernel for each of a thousand shapes, and here few shapes come twice.
os.environ.setdefault("LRU_CACHE_CAPACITY", "1")
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Interrupted(Exception):
    """The node was asked to stop in the middle of an iteration."""


@dataclass(frozen=True)
class Rollout:
    tokens: Tokens
    text: str
    finished: bool
    """It ended by itself, not at the length limit."""


class _LogProbs(torch.autograd.Function):
    """Minus the cross-entropy, with two copies of the logits in fp32 where torch's own makes four."""

    @staticmethod
    def forward(context: Any, logits: torch.Tensor, tokens: torch.Tensor, temperature: float) -> torch.Tensor:
        every = tempered(logits, temperature).log_softmax(-1)
        context.save_for_backward(every, tokens[:, None])
        context.temperature, context.dtype = temperature, logits.dtype
        return every.gather(1, tokens[:, None])[:, 0]

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        (every, tokens), share = context.saved_tensors, gradient[:, None] / context.temperature
        # Any smaller probability counts for nothing, and a CPU is very slow with numbers near its least.
        return every.clamp_min(-40).exp_().mul_(-share).scatter_add_(1, tokens, share).to(context.dtype), None, None


def require_working_device(device: str, dtype: torch.dtype) -> None:
    """Run a real kernel and check its result. Small whole numbers are exact in every precision."""
    if device == "cuda" and not torch.cuda.is_available():
        raise OSError(f"torch {torch.__version__} finds no usable GPU")
    matrix = torch.randint(-1, 2, (256, 256), generator=torch.Generator().manual_seed(0)).float()
    there = matrix.to(device, dtype)
    if not torch.equal((there @ there).float().cpu(), matrix @ matrix):
        raise OSError(f"the {device} device multiplies matrices wrongly")


def _source(weights: Weights) -> dict[str, Any]:
    if weights.uploaded:
        return {"pretrained_model_name_or_path": Path(os.environ[MODELS_VARIABLE], weights.revision)}
    return {"pretrained_model_name_or_path": weights.name, "revision": weights.revision, "token": False}


def _quantisation(size: Size) -> dict[str, Any]:
    if not size.four_bit:
        return {}
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=_DTYPES[size.precision],
    )
    return {"quantization_config": config}


class Policy:
    def __init__(self, run: Run, size: Size, should_stop: Callable[[], bool] = lambda: False) -> None:
        require_working_device(size.device, _DTYPES[size.precision])
        self.device = torch.device(size.device)
        self.dtype = _DTYPES[size.precision]
        self._should_stop = should_stop
        source = _source(run.weights)
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(**source, trust_remote_code=False)
        base: Any = transformers.AutoModelForCausalLM.from_pretrained(
            **source,
            **_quantisation(size),
            dtype=self.dtype,
            device_map=size.device,
            use_safetensors=True,
            use_kernels=False,  # or it would fetch code that no lock pins
            trust_remote_code=False,
        )
        declared = base.generation_config.eos_token_id
        ends = [self.tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])]
        self.end_tokens: list[int] = [token for token in dict.fromkeys(ends) if token is not None]
        if not self.end_tokens:
            raise ValueError(f"{run.weights.name} names no end-of-text token")
        # A model's own top-k or repetition penalty would make the samples differ from the policy that is trained.
        base.generation_config = transformers.GenerationConfig(
            eos_token_id=self.end_tokens, pad_token_id=self.end_tokens[0]
        )
        lora = LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", **run.lora.model_dump())
        self.model: Any = get_peft_model(base, lora)
        self._passes = passes_for(base, should_stop, size.gradient_checkpointing)

    def autocast(self) -> torch.autocast:
        """The streamlined decoder casts for itself."""
        is_needed = self.dtype != torch.float32 and isinstance(self._passes, PlainPasses)
        return torch.autocast(self.device.type, self.dtype, enabled=is_needed)

    @contextlib.contextmanager
    def untrained(self) -> Iterator[None]:
        """The base model, for as long as this lasts."""
        scales = {layer: layer.scaling for layer in self.model.modules() if isinstance(layer, LoraLayer)}
        try:
            for layer, scale in scales.items():
                layer.scaling = dict.fromkeys(scale, 0.0)
            yield
        finally:
            for layer, scale in scales.items():
                layer.scaling = scale

    def check_stop(self) -> None:
        if self._should_stop():
            raise Interrupted

    def prompt_tokens(self, question: str, earlier: Sequence[dict[str, str]] = ()) -> Tokens:
        if not self.tokenizer.chat_template:
            return tuple(self.tokenizer("\n".join([*(one["content"] for one in earlier), question, ""])).input_ids)
        messages = [*earlier, {"role": "user", "content": question}]
        # Qwen3 would otherwise spend the whole completion inside its thinking block.
        how = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
        text = self.tokenizer.apply_chat_template(messages, **how)
        return tuple(self.tokenizer(text, add_special_tokens=False).input_ids)

    def retokenise(self, text: str, finished: bool) -> Rollout:
        """A peer's text in this model's tokens. Control tokens spelled out in it stay text."""
        tokens = self.tokenizer(text, add_special_tokens=False, split_special_tokens=True).input_ids
        return Rollout(tuple(tokens + self.end_tokens[:1] * finished), text, finished)

    def complete(
        self,
        prompts: Sequence[Tokens],
        max_tokens: int,
        temperature: float,
        on_end: Callable[[int, str], None] = lambda place, text: None,
    ) -> list[Rollout]:
        """One rollout for each prompt. A temperature of 0 is greedy. `on_end` may hear of some before all are done."""
        ended: dict[int, Rollout] = {}

        def note(place: int, row: list[int]) -> None:
            ended[place] = self._rollout(row)
            on_end(place, ended[place].text)

        with torch.no_grad(), self.autocast():
            rows = self._passes.sample(prompts, max_tokens, temperature, note)
        self.check_stop()
        return [ended.get(place) or self._rollout(row) for place, row in enumerate(rows)]

    def try_sampling(self, prompts: Sequence[Tokens], max_tokens: int) -> None:
        """Take the memory that sampling would, in the time of a few tokens."""
        with torch.no_grad(), self.autocast():
            self._passes.try_sampling(prompts, max_tokens)

    def says_yes(self, question: str) -> bool:
        """Whether the base model would sooner begin its answer with Yes than with No."""
        self.check_stop()
        words = [self.retokenise(word, finished=False).tokens[:1] for word in ("Yes", "No")]
        with torch.no_grad(), self.untrained():
            states = self.states(self.prompt_tokens(question), words)
            yes, no = self.log_probs(states, torch.tensor(words, device=self.device)[:, 0], 1.0)
        return bool(yes > no)

    def states(self, prompt: Tokens, completions: Sequence[Tokens]) -> torch.Tensor:
        """What predicts each token of each completion in turn, with a gradient."""
        with self.autocast():
            return self._passes.states(prompt, completions)

    def log_probs(self, states: torch.Tensor, tokens: torch.Tensor, temperature: float) -> torch.Tensor:
        with self.autocast():
            logits = self._passes.logits(states)
        picked: torch.Tensor = _LogProbs.apply(logits, tokens, temperature)
        return picked

    @torch.no_grad()
    def surprises(self, prompt: Tokens, completions: Sequence[Tokens], temperature: float) -> list[list[float]]:
        """Minus the log-probability of each token."""
        tokens = torch.tensor([token for one in completions for token in one], device=self.device)
        pieces = zip(self.states(prompt, completions).split(LOSS_TOKENS), tokens.split(LOSS_TOKENS), strict=True)
        surprises = -torch.cat([self.log_probs(*piece, temperature) for piece in pieces])
        return [part.tolist() for part in surprises.cpu().split([*map(len, completions)])]

    def _rollout(self, row: list[int]) -> Rollout:
        end = next((index for index, token in enumerate(row) if token in self.end_tokens), None)
        text = self.tokenizer.decode(row[:end], skip_special_tokens=True)
        return Rollout(tuple(row if end is None else row[: end + 1]), text, finished=end is not None)
