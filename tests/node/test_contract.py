import pytest
import torch
import transformers
from hivemind.p2p import P2P, PeerID
from peft import LoraConfig, get_peft_model

from fleet.plan.sizing import CPU_LADDER, GPU_LADDER
from fleet_node.contract.identity import Identity
from fleet_node.contract.spec import Lora
from fleet_node.contract.status import Progress
from tests import builders


def test_hivemind_and_fleet_agree_on_each_others_identities(tmp_path):
    P2P.generate_identity(str(tmp_path / "swarm.pem"))
    for data in ((tmp_path / "swarm.pem").read_bytes(), builders.IDENTITIES[0].file_bytes):
        assert Identity.parse(data).peer_id == PeerID.from_identity(data).to_base58()


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda _: b"", "empty"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data + b"\r\n", "extra bytes"),
        (lambda data: data[:20] + bytes(200) + data[220:], "damaged"),
        (lambda _: b"-----BEGIN RSA PRIVATE KEY-----", "PEM text"),
    ],
)
def test_a_spoilt_identity_is_refused_with_the_reason(spoil, reason):
    with pytest.raises(ValueError, match=reason):
        Identity.parse(spoil(builders.IDENTITIES[0].file_bytes))


@pytest.mark.parametrize(
    ("fields", "health"),
    [
        ({}, "starting"),
        ({"written_at": 900}, "down"),
        ({"error": "no GPU"}, "failed"),
        ({"loaded_at": 100}, "stalled"),
        ({"loaded_at": 1, "last_step_at": 100, "progress": Progress(step=5, updates=5, last_update_step=5)}, "stalled"),
        ({"loaded_at": 1, "last_step_at": 999, "progress": Progress(step=5)}, "no-signal"),
        (
            {"loaded_at": 1, "last_step_at": 999, "progress": Progress(step=50, updates=5, last_update_step=5)},
            "no-signal",
        ),
        (
            {"loaded_at": 1, "last_step_at": 999, "progress": Progress(step=6, updates=5, last_update_step=5)},
            "training",
        ),
    ],
)
def test_healthy_means_learning(fields, health):
    assert builders.status(**fields).health(1000) == health


@pytest.mark.parametrize("name", [*CPU_LADDER, "Qwen/Qwen2.5-0.5B-Instruct", "Qwen/Qwen2.5-7B-Instruct"])
def test_the_footprint_counts_the_parameters_that_transformers_and_peft_make(name):
    shape = (CPU_LADDER | GPU_LADDER)[name]
    with torch.device("meta"):
        model = transformers.Qwen2ForCausalLM(
            transformers.Qwen2Config(**shape.model_dump(exclude_none=True, exclude={"model_type"}))
        )
        assert shape.parameters == pytest.approx(model.num_parameters(), rel=0.001)
        adapted = get_peft_model(model, LoraConfig(r=16, target_modules="all-linear"))
    assert shape.lora_parameters(Lora()) == adapted.get_nb_trainable_parameters()[0]


@pytest.mark.parametrize(("name", "shape"), GPU_LADDER.items())
def test_each_rung_has_about_the_size_in_its_name(name, shape):
    assert shape.parameters == pytest.approx(float(name.split("-")[1].removesuffix("B")) * 1e9, rel=0.09)
