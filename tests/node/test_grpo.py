import copy
import math

import datasets
import pytest
import torch
import transformers
import trl

from fleet_node.train.grpo import Group, Learner
from fleet_node.train.policy import Interrupted, Policy, Rollout
from tests import builders
from tests.rig.model import make_model
from tests.rig.probes import log_probs_three_ways

QUESTIONS = ["What is 1 + 2?", "What is 3 - 4 + 5 + 6?", "What is 7?"]


def reward_of(question, tokens):
    return 1.0 if question == QUESTIONS[2] else float(sum(tokens) % 3)


def two_steps_of_trl(policy, training, folder):
    """Each step's rollouts as TRL sampled them and its clipped gradients, and the weights at the end."""
    model, batches, gradients = copy.deepcopy(policy.model), [], []
    model.set_attn_implementation("eager")

    def reward(prompts, completion_ids, **_):
        batches.append([(prompt[0]["content"], ids) for prompt, ids in zip(prompts, completion_ids, strict=True)])
        return [reward_of(*pair) for pair in batches[-1]]

    class Watch(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, *_, **__):
            gradients.append({name: p.grad.clone() for name, p in model.named_parameters() if p.requires_grad})

    config = trl.GRPOConfig(
        output_dir=str(folder),
        **training.model_dump(exclude={"max_prompt_length", "eval_steps"}),
        per_device_train_batch_size=len(QUESTIONS) * training.num_generations,
        max_steps=2,
        lr_scheduler_type="constant",
        use_cpu=True,
        bf16=False,
        report_to="none",
        save_strategy="no",
    )
    rows = datasets.Dataset.from_list([{"prompt": [{"role": "user", "content": text}]} for text in QUESTIONS])
    trl.GRPOTrainer(
        model, reward, config, train_dataset=rows, processing_class=copy.deepcopy(policy.tokenizer), callbacks=[Watch()]
    ).train()
    return batches, gradients, dict(model.named_parameters())


@pytest.mark.parametrize(
    ("architecture", "temperature"), [("llama", 1.0), ("qwen2", 0.7), ("qwen3", 1.3), ("gemma2", 1.0)]
)
def test_gradients_and_weights_equal_those_of_trls_trainer(
    architecture, temperature, tiny_model, tmp_path, monkeypatch
):
    monkeypatch.setattr("fleet_node.train.grpo.LOSS_TOKENS", 7)  # so that chunks end in the middle of rollouts
    spec = builders.spec(make_model(tiny_model.with_name(architecture), architecture))
    training = spec.training.but(temperature=temperature, max_grad_norm=0.5)
    learner = Learner(policy := Policy(spec.run, spec.size), training)
    batches, expected_gradients, expected_weights = two_steps_of_trl(policy, training, tmp_path)

    for batch, expected in zip(batches, expected_gradients, strict=True):
        groups = []
        for question in QUESTIONS:
            rows = [tuple(ids) for asked, ids in batch if asked == question]
            rollouts = [Rollout(row, "", finished=row[-1] == 0) for row in rows]
            groups.append(Group(0, policy.prompt_tokens(question), rollouts, [reward_of(question, r) for r in rows]))
        assert learner.update(groups, micro_batch=3) is not None
        assert any(gradient.any() for gradient in expected.values())
        error = torch.cat([(p.grad - expected[name]).flatten() for name, p in learner.parameters.items()])
        assert error.norm() < 1e-4 * torch.cat([gradient.flatten() for gradient in expected.values()]).norm()
        for name, parameter in learner.parameters.items():
            torch.testing.assert_close(parameter.grad, expected[name], rtol=1e-3, atol=2e-6)
    differences = torch.cat([(p - expected_weights[name]).abs().flatten() for name, p in learner.parameters.items()])
    assert differences.mean() < training.learning_rate / 1000


def test_equal_rollouts_count_as_often_as_they_were_sampled(tiny_model):
    spec = builders.spec(tiny_model)
    learner = Learner(policy := Policy(spec.run, spec.size), spec.training)
    rollouts = [Rollout(tokens, "", True) for tokens in [(9, 0), (9, 0), (9, 0), (8, 7, 0)]]
    group = Group(0, policy.prompt_tokens("1 + 2"), rollouts, [1, 1, 1, 0])

    assert group.advantages() == pytest.approx({(9, 0): 1.5, (8, 7, 0): -1.5}, abs=1e-3)
    assert learner.backward([group], 8) == pytest.approx(-(1.5 * 2 - 1.5 * 3) / 9, abs=1e-3)


def test_groups_without_an_advantage_leave_the_weights_alone(tiny_model):
    spec = builders.spec(tiny_model)
    learner = Learner(Policy(spec.run, spec.size), spec.training)
    assert learner.update([Group(0, (5,), [Rollout((9,), "", False)] * 2, [1, 1])], 8) is None
    assert not learner.optimiser.state


@pytest.mark.parametrize(
    "size", [{"precision": "bf16"}, {"precision": "fp16"}, {"precision": "bf16", "four_bit": True}]
)
def test_reduced_precisions_train_an_adapter_that_stays_in_fp32(tiny_model, size):
    spec = builders.spec(tiny_model, size=builders.CPU_SIZE.but(**size))
    learner = Learner(policy := Policy(spec.run, spec.size), spec.training)
    prompt = policy.prompt_tokens("1 + 2")
    rollouts = [policy.retokenise(text, finished=True) for text in ("1", "3", "4 5", "2 3")]

    assert math.isfinite(learner.update([Group(0, prompt, rollouts, [0, 1, 0, 1])], 2))
    assert {parameter.dtype for parameter in learner.parameters.values()} == {torch.float32}
    assert all(parameter.any() for parameter in learner.parameters.values())
    # Sampling comes last: on some CPUs it repacks 4-bit weights into a form that has no gradient.
    assert len(policy.complete([prompt] * 4, 8, 1.0)) == 4


def test_a_peers_text_cannot_spell_a_control_token(tiny_model):
    spec = builders.spec(tiny_model)
    policy = Policy(spec.run, spec.size)
    assert policy.retokenise("3", finished=True).tokens[-1] == 0
    assert 0 not in policy.retokenise("3<end>4", finished=False).tokens


def test_sampling_ends_when_the_node_is_asked_to_stop(tiny_model):
    spec = builders.spec(tiny_model)
    with pytest.raises(Interrupted):
        Policy(spec.run, spec.size, lambda: True).complete([(5,)], 10**6, 1.0)


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
def test_in_bf16_200_updates_leave_the_base_as_it_was_and_the_sampler_as_the_update_sees_it(architecture, tiny_model):
    model = make_model(tiny_model.with_name(f"bf16-{architecture}"), architecture)
    spec = builders.spec(model, size=builders.CPU_SIZE.but(precision="bf16"))
    learner = Learner(policy := Policy(spec.run, spec.size), spec.training.but(learning_rate=2e-5))
    base = {name: p.clone() for name, p in policy.model.named_parameters() if name not in learner.parameters}
    prompt, rollouts = policy.prompt_tokens("1 + 2"), [policy.retokenise(text, True) for text in ("3", "4")]
    for _ in range(200):
        learner.update([Group(0, prompt, rollouts, [1, 0])], 8)

    assert all(torch.equal(p, base[name]) for name, p in policy.model.named_parameters() if name in base)
    sampled, trained, untrained = log_probs_three_ways(policy, prompt, 8)
    assert (sampled - trained).abs().max() < 0.02 and (sampled - trained).abs().mean() < (
        trained - untrained
    ).abs().mean() / 5
