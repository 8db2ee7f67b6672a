"""The memory model against what torch allocates on a CPU, and against the models that users name."""

import pytest
import torch
import transformers

from fleet.model import Base
from fleet.plan import sizing
from fleet.plan.placing import Job
from fleet.settings import Settings
from fleet_node.contract import footprint
from fleet_node.contract.footprint import Shape
from fleet_node.contract.spec import Lora, Size, Weights
from fleet_node.train.grpo import Group, Learner
from fleet_node.train.policy import Policy, Rollout
from tests import builders
from tests.rig.model import make_model
from tests.rig.probes import Allocations


@pytest.mark.parametrize(
    ("architecture", "precision", "recomputes", "prompt", "completion", "vocabulary"),
    [
        ("llama", "bf16", False, 96, 64, 2048),
        ("llama", "fp32", False, 32, 96, 512),
        ("qwen2", "bf16", True, 192, 64, 16384),
        ("qwen2", "bf16", True, 64, 160, 1024),
        ("qwen3", "bf16", True, 128, 128, 2048),
    ],
)
def test_the_prediction_is_within_15_percent_of_the_tensors_allocated(
    architecture, precision, recomputes, prompt, completion, vocabulary, tiny_model, tmp_path, monkeypatch
):
    monkeypatch.setattr(Size, "gradient_checkpointing", recomputes)
    monkeypatch.setenv("FLEET_MODELS", str(tmp_path))
    sizes = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 6, "head_dim": 32}
    folder = make_model(tmp_path / "model", architecture, **sizes, vocab_size=vocabulary)
    spec = builders.spec(folder, size=builders.CPU_SIZE.but(precision=precision))
    training = spec.training.but(max_prompt_length=prompt, max_completion_length=completion)
    learner = Learner(policy := Policy(spec.run, spec.size), training)
    about = Shape.model_validate_json((folder / "config.json").read_bytes()), Lora(), training, spec.size
    prompts = [(n,) * prompt for n in range(1, 5)]
    group = Group(0, prompts[0], [Rollout((n,) * completion, "", False) for n in range(8)], range(8))
    learner.update([group], 8)

    with Allocations() as sampling:
        policy.try_sampling(prompts * 8, completion)
    with Allocations() as updating:
        learner._backward(group, list(group.advantages().items()), 1)

    assert footprint.sampling_bytes(*about) == pytest.approx(sampling.peak, rel=0.15)
    assert footprint.updating_bytes(*about) == pytest.approx(updating.peak, rel=0.15)
    state = [tensor for moments in learner.optimiser.state.values() for tensor in moments.values()]
    lasting = [*policy.model.parameters(), *(p.grad for p in learner.parameters.values()), *state]
    assert footprint.lasting_bytes(about[0], Lora(), spec.size) == pytest.approx(
        sum(t.nbytes for t in lasting), rel=0.02
    )


def config(kind, hidden, mlp, layers, heads, kv_heads, vocabulary, **others):
    sizes = {"hidden_size": hidden, "intermediate_size": mlp, "num_hidden_layers": layers, "vocab_size": vocabulary}
    return transformers.AutoConfig.for_model(
        kind, **sizes, num_attention_heads=heads, num_key_value_heads=kv_heads, **others
    )


@pytest.mark.parametrize(
    ("described", "billions", "least_gib"),
    [
        pytest.param(config("qwen2", 896, 4864, 24, 14, 2, 151936, tie_word_embeddings=True), 0.49, 3, id="Coder-0.5B"),
        pytest.param(
            config("qwen2", 896, 4864, 24, 14, 2, 151665, tie_word_embeddings=True), 0.49, 3, id="a fine-tune"
        ),
        pytest.param(
            config("qwen3", 1024, 3072, 28, 16, 8, 151936, head_dim=128, tie_word_embeddings=True),
            0.6,
            4,
            id="Qwen3-0.6B",
        ),
        pytest.param(config("qwen3", 4096, 12288, 36, 32, 8, 151936, head_dim=128), 8.2, 12, id="Qwen3-8B"),
        pytest.param(config("llama", 2048, 5504, 24, 16, 16, 32256), 1.35, 6, id="deepseek-coder-1.3b"),
        pytest.param(config("qwen2", 5120, 27648, 64, 40, 8, 152064), 32.8, 32, id="Coder-32B"),
    ],
)
def test_a_config_is_counted_rightly_and_a_bigger_card_never_gets_a_smaller_batch(described, billions, least_gib):
    shape = Shape.model_validate_json(described.to_json_string())
    with torch.device("meta"):
        assert shape.parameters == pytest.approx(
            transformers.AutoModelForCausalLM.from_config(described).num_parameters(), rel=0.001
        )
    assert shape.is_streamlined and shape.parameters == pytest.approx(billions * 1e9, rel=0.02)
    job = Job(Settings(task="code"), Base(weights=Weights(name="m", revision="r"), shape=shape))
    sizes = [job.new_run(builders.slot(gib), 10**6).size for gib in (least_gib, 2 * least_gib, 10 * least_gib)]
    batches = [(not size.four_bit, size.groups) for size in sizes]
    assert batches == sorted(batches) and batches[0] < batches[-1] and sizes[0].four_bit == (billions > 7)


def test_the_smallest_default_keeps_a_useful_batch_within_3_gb():
    name, shape = next(iter(sizing.GPU_LADDER.items()))
    planned = Job(Settings(), None).new_run(builders.slot(3), 10**6)
    assert (planned.model, planned.shape) == (name, shape) and planned.size.groups >= 4
