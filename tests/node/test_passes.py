"""Sharing work between sequences must change nothing but the time that it takes."""

import copy

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model

from fleet_node.train import layouts, passes
from fleet_node.train.passes import PlainPasses, SharedPasses, draw, passes_for
from tests.rig.model import make_model

ENDS = list(range(8))  # so many that rows finish at different times
sequences = st.lists(st.lists(st.integers(8, 10), min_size=1, max_size=7).map(tuple), min_size=1, max_size=6)


def load(folder, architecture, **changes):
    """With an adapter that has learned, and weights so large that every token's logits depend on all that it sees."""
    model = transformers.AutoModelForCausalLM.from_pretrained(
        make_model(folder, architecture, initializer_range=0.3, **changes), use_kernels=False
    )
    model.generation_config = transformers.GenerationConfig(eos_token_id=ENDS, pad_token_id=0)
    get_peft_model(model, LoraConfig(target_modules="all-linear", lora_alpha=16))
    for parameter in (
        parameter for name, parameter in model.named_parameters() if "lora_B" in name or parameter.dim() == 1
    ):
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model.eval()


@pytest.fixture(scope="module", params=["llama", "qwen2", "qwen3"])
def both(request, tmp_path_factory):
    model = load(tmp_path_factory.mktemp(request.param), request.param)
    shared = passes_for(copy.deepcopy(model), lambda: False)
    assert isinstance(shared, SharedPasses)
    return shared, model


@settings(max_examples=25)
@given(prompts=sequences, max_tokens=st.integers(1, 20))
def test_the_likeliest_tokens_are_those_of_transformers_generate(both, prompts, max_tokens):
    shared, model = both
    expected = [
        model.generate(torch.tensor([prompt]), max_new_tokens=max_tokens, do_sample=False)[0, len(prompt) :].tolist()
        for prompt in prompts
    ]
    with torch.no_grad(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(passes, "draw", lambda logits, _: logits.argmax(-1))
        assert shared.sample(prompts * 2, max_tokens, 1.0) == expected * 2


@settings(max_examples=25)
@given(prompts=sequences, completions=sequences)
def test_logits_are_those_of_each_sequence_alone(both, prompts, completions):
    shared, model = both
    prompt = prompts[0]
    expected = torch.cat([model(torch.tensor([prompt + row])).logits[0, len(prompt) - 1 : -1] for row in completions])
    for way in (shared, PlainPasses(model, lambda: False)):
        torch.testing.assert_close(way.logits(way.states(prompt, completions)), expected, rtol=1e-4, atol=1e-4)


def test_recomputing_activations_as_on_a_gpu_gives_the_same_gradient(both):
    gradients = []
    for recomputes in (False, True):
        way = passes_for(model := copy.deepcopy(both[1]), lambda: False, recomputes)
        logits = way.logits(way.states((8, 9, 10), [(11,), (12, 13, 14)]))
        gradients.append(
            torch.autograd.grad(logits.square().mean(), [p for p in model.parameters() if p.requires_grad])
        )
    torch.testing.assert_close(*gradients)


def test_a_graphs_fixed_shapes_and_a_failed_capture_give_the_same_tokens(both, monkeypatch, caplog):
    prompts = [(8 + n % 3, 11 + n) for n in range(48)]
    way, captures = passes_for(copy.deepcopy(both[1]), lambda: False), []

    def fail(step):
        raise RuntimeError("operation not permitted when stream is capturing")

    with torch.no_grad():
        expected = both[0].sample(prompts, 40, 0)
        for capture in (lambda step: captures.append(step()) or step, fail):
            way.replayer.is_on = True
            monkeypatch.setattr(way.replayer, "_captured", capture)
            assert way.sample(prompts, 40, 0) == expected
    assert 1 <= len(captures) <= 3 and not way.replayer.is_on and "without CUDA graphs" in caplog.text


def test_the_two_attention_kernels_agree():
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 2, 3, 7, 16)
    mask = torch.full((7, 7), -torch.inf).triu(1)
    torch.testing.assert_close(
        *(kernel(query, key, value, mask) for kernel in (layouts.plain_attention, layouts.fused_attention))
    )


def test_a_sliding_window_is_left_to_transformers(tmp_path):
    model = load(tmp_path, "qwen2", use_sliding_window=True, sliding_window=4, max_window_layers=1)
    assert isinstance(passes_for(model, lambda: False), PlainPasses)


def test_tokens_are_drawn_by_their_probability_at_the_temperature():
    torch.manual_seed(0)
    logits, draws = torch.tensor([-torch.inf, 0.0, 1.0, -torch.inf, -2.0, 0.5, -torch.inf]), 100_000
    counts = draw(logits.expand(draws, -1), 0.7).bincount(minlength=len(logits))
    expected, possible = (logits / 0.7).softmax(0) * draws, logits.isfinite()
    assert not counts[~possible].any()
    assert ((counts - expected).square() / expected)[possible].sum() < 16.3  # chi-squared, 3 degrees, p = 0.001


def test_logits_that_have_overflowed_are_an_error():
    with pytest.raises(FloatingPointError):
        draw(torch.tensor([[0.0, 1.0], [torch.inf, 0.0]]), 1.0)
