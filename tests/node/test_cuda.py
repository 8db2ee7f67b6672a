"""What only a GPU can show. Without one, these are skipped."""

import copy

import pytest
import torch

from fleet_node.contract.spec import Size
from fleet_node.train.grpo import Group, Learner
from fleet_node.train.passes import passes_for
from fleet_node.train.policy import Policy
from tests import builders
from tests.node.test_passes import load
from tests.rig.model import make_model
from tests.rig.probes import log_probs_three_ways

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
def test_graphs_give_the_tokens_of_transformers_and_the_gradient_is_the_cpus(architecture, tmp_path):
    model = load(tmp_path, architecture)
    prompts = [(8 + n % 3, 11 + n, 9)[: 2 + n % 2] for n in range(48)]
    expected = [
        model.generate(torch.tensor([one]), max_new_tokens=40, do_sample=False)[0, len(one) :].tolist()
        for one in prompts
    ]
    gradients = []
    for device in ("cpu", "cuda"):
        way = passes_for(there := copy.deepcopy(model).to(device), lambda: False, recomputes=True)
        with torch.no_grad():
            assert way.sample(prompts, 40, 0) == way.sample(prompts, 40, 0) == expected
        loss = way.logits(way.states((8, 9, 10), [(11,), (12, 13, 14)])).square().mean()
        parts = torch.autograd.grad(loss, [one for one in there.parameters() if one.requires_grad])
        gradients.append(torch.cat([part.flatten().cpu() for part in parts]))
    assert way.replayer.is_on
    assert (gradients[1] - gradients[0]).norm() < 1e-4 * gradients[0].norm()


@pytest.mark.parametrize(
    ("architecture", "precision", "four_bit"),
    [("qwen2", "bf16", False), ("qwen2", "fp16", False), ("qwen2", "bf16", True), ("gemma2", "bf16", False)],
)
def test_it_learns_and_samples_from_what_it_has_learned(architecture, precision, four_bit, tmp_path, monkeypatch):
    monkeypatch.setenv("FLEET_MODELS", str(tmp_path))
    size = Size(device="cuda", precision=precision, four_bit=four_bit, groups=1, micro_batch=8)
    spec = builders.spec(make_model(tmp_path / "model", architecture, initializer_range=0.15), size=size)
    learner = Learner(policy := Policy(spec.run, size), spec.training.but(learning_rate=3e-3))
    prompt, shares = policy.prompt_tokens("1 + 2"), []
    for _ in range(40):
        rollouts = policy.complete([prompt] * 64, 3, 1.0)
        rewards = [sum(token > 40 for token in one.tokens) / 3 for one in rollouts]
        learner.update([Group(0, prompt, rollouts, rewards)], 64)
        shares.append(sum(rewards) / len(rewards))
    assert sum(shares[-5:]) > 1.3 * sum(shares[:5])
    if architecture == "qwen2":
        sampled, trained, base = log_probs_three_ways(policy, prompt, 12)
        assert (sampled - trained).abs().mean() < 0.02 < (trained - base).abs().mean()
        assert policy._passes.replayer.is_on
