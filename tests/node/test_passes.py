"""Sharing work between sequences must change nothing but the time that it takes."""

import copy

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet_node.train import passes
from fleet_node.train.passes import PlainPasses, SharedPasses, draw, passes_for
from tests.rig.model import make_model

ENDS = list(range(8))  # so many that rows finish at different times
sequences = st.lists(st.lists(st.integers(8, 10), min_size=1, max_size=7).map(tuple), min_size=1, max_size=6)


def load(folder, architecture, **changes):
    # Weights this large make every token's logits depend on all that it sees.
    model = transformers.AutoModelForCausalLM.from_pretrained(
        make_model(folder, architecture, initializer_range=0.3, **changes), use_kernels=False
    )
    model.generation_config = transformers.GenerationConfig(eos_token_id=ENDS, pad_token_id=0)
    return model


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
    model, gradients = copy.deepcopy(both[1]).train(), []
    for _ in range(2):
        way = passes_for(model, lambda: False)
        logits = way.logits(way.states((8, 9, 10), [(11,), (12, 13, 14)]))
        gradients.append(torch.autograd.grad(logits.square().mean(), list(model.parameters())))
        model.activation_checkpointing_enable({"use_reentrant": False})
    torch.testing.assert_close(*gradients)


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
