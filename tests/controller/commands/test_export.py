"""`export`, against peft, transformers and llama.cpp themselves."""

import os
import resource
import shutil
import subprocess
import sys
import types

import pytest
import torch
import transformers

from fleet.errors import FleetError
from fleet.ops.results import export, runs
from fleet.store.fleets import Store
from tests.rig.llama import llama_server
from tests.rig.model import SAMPLE, make_exportable_model, make_model
from tests.rig.runs import has_run

LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
MODELS = {
    "smollm": {"tie_word_embeddings": True},
    "qwen2": {"architecture": "qwen2", "cutter": "qwen2"},
    "qwen3": {"architecture": "qwen3", "cutter": "qwen2", "head_dim": 128},
    "llama3": {"cutter": "llama3", "rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5, **LLAMA3}},
    "llama2": {"cutter": "sentencepiece", "rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}},
}
WITHOUT_FLEET = """
import sys
sys.modules["fleet"] = sys.modules["fleet_node"] = None
import peft, torch, transformers
adapted = peft.AutoPeftModelForCausalLM.from_pretrained("adapter", dtype=torch.float32, use_kernels=False)
merged = transformers.AutoModelForCausalLM.from_pretrained("merged", use_kernels=False)
tokens = transformers.AutoTokenizer.from_pretrained("merged")("What is 1 + 2?", return_tensors="pt").input_ids
torch.save([tokens, adapted(tokens).logits, merged(tokens).logits], "logits.pt")
"""


@pytest.fixture
def trained(tmp_path):
    return has_run(make_exportable_model(tmp_path / "base"))


@pytest.mark.parametrize("kind", MODELS)
def test_llama_cpp_gives_the_tokens_and_logits_that_transformers_gives(user, tmp_path, kind):
    model = has_run(base := make_exportable_model(tmp_path / "base", **MODELS[kind]))
    _, gguf = user.json("export", "--quant", "f16")["files"]
    tokenizer, turn = transformers.AutoTokenizer.from_pretrained(base), [{"role": "user", "content": SAMPLE}]
    with llama_server(user.folder / gguf) as ask:
        prompt = tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)
        assert ask("/apply-template", messages=turn)["prompt"] == prompt
        for text in (SAMPLE, prompt):
            tokens = tokenizer(text).input_ids
            assert ask("/tokenize", content=text, add_special=True)["tokens"] == tokens
        [theirs] = ask("/completion", prompt=tokens, n_predict=1, n_probs=1000, grammar='root ::= "a"')[
            "completion_probabilities"
        ]
    ids, found = zip(*((one["id"], one["logprob"]) for one in theirs["top_logprobs"]), strict=True)

    def gap():
        expected = model(torch.tensor([tokens])).logits[0, -1].log_softmax(-1)
        return (expected[list(ids)] - torch.tensor(found)).abs().max()

    assert len(ids) == model.config.vocab_size and gap() < 0.02
    with model.disable_adapter():
        assert gap() > 0.5


def test_every_quantisation_loads_and_none_needs_torch_or_hivemind(user, trained):
    modelfile, *ggufs = (
        user.folder / name for name in user.json("export", "--format", "gguf", "--quant", "all")["files"]
    )
    assert [path.stem[6:] for path in sorted(ggufs, key=os.path.getsize)] == [
        "Q3_K_M",
        "Q4_K_M",
        "Q5_K_M",
        "Q6_K",
        "F16",
    ]
    for path in ggufs:
        with llama_server(path) as ask:
            assert ask("/completion", prompt="What", n_predict=2, grammar='root ::= "ok"')["content"].startswith("o")
    assert (
        modelfile.read_text().startswith("FROM ./model-Q4_K_M.gguf\n") and '"You are small."' in modelfile.read_text()
    )
    packages = {path.name for path in user.state.glob("host/envs/export-*/lib/*/site-packages/*")}
    assert "gguf" in packages and not packages & {"torch", "hivemind"}


def test_the_adapter_and_the_merged_model_load_without_fleet(user, trained):
    for format in ("adapter", "merged"):
        user.run("export", "--format", format, "--out", format)
    assert "from a host" not in (user.folder / "adapter/adapter_config.json").read_text()
    subprocess.run([sys.executable, "-c", WITHOUT_FLEET], cwd=user.folder, check=True)
    tokens, *logits = torch.load(user.folder / "logits.pt")
    assert all(torch.allclose(one, trained(tokens).logits, atol=1e-3) for one in logits)


def test_the_best_run_is_the_default_and_any_other_can_be_named(user, tiny_model):
    for name, accuracy in (("node-1", 0.3), ("node-2", 0.7), ("node-3", 0.5)):
        has_run(tiny_model, name, accuracy=accuracy)
    assert [user.json("export", *words)["node"] for words in ([], ["node-1"], ["abc3"])] == [
        "node-2",
        "node-1",
        "node-3",
    ]
    assert [(run["state"], run["best_accuracy"]) for run in user.json("runs")] == [
        ("stopped", a) for a in (0.3, 0.7, 0.5)
    ]
    for words, message in [
        (["node-9"], "is no node"),
        (["--quant", "Q4"], "--quant 'Q4'"),
        (["--format", "merged", "--quant", "F16"], "is for --format gguf"),
    ]:
        assert message in user.run("export", *words, code=2).stderr
    Store("default").fleets.set("default", first_steps={"abc100": 0, "abc300": 0})  # node-2 was not in the last `up`
    assert user.json("export")["node"] == "node-3"
    assert "this model's tokeniser" in user.run("export", "--format", "gguf", code=1).stderr


def test_a_model_that_cannot_be_merged_or_has_changed_is_refused(user, tmp_path):
    has_run(base := make_model(tmp_path / "gpt2", "gpt2"))
    assert "use --format adapter" in user.run("export", "--format", "merged", code=1).stderr
    (base / "config.json").write_text((base / "config.json").read_text() + " ")
    assert "has changed" in user.run("export", "--format", "merged", code=1).stderr


def test_an_export_that_is_killed_or_cannot_be_written_leaves_the_last_one_whole(user, trained, tmp_path):
    def contents():
        return {path.name: path.read_bytes() for path in (user.folder / "out").glob("[!.]*")}

    words = ["export", "--quant", "F16,Q6_K", "--out", "out"]
    user.has_program("llama-quantize", '#!/bin/sh\necho quantised >"$2"')
    user.run(*words)
    before, _ = contents(), has_run(tmp_path / "base", step=20)

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))

    failed = subprocess.run([user.program, *words], env=user.environment, cwd=user.folder, preexec_fn=limit_files)
    assert failed.returncode == 1 and contents() == before and not (user.folder / "out/.fleet-draft").exists()
    user.has_program("llama-quantize", '#!/bin/sh\necho half >"$2"; kill -KILL $PPID')
    user.run(*words, code=-9)
    assert contents() == before

    user.has_program("llama-quantize", '#!/bin/sh\necho quantised >"$2"')
    user.run(*words)
    assert contents().keys() == before.keys() and contents() != before
    assert (
        "is not from an export" in user.run("export", "--format", "merged", "--out", tmp_path / "base", code=2).stderr
    )


@pytest.mark.parametrize(
    ("changes", "lacking"), [({"num_hidden_layers": 10**9}, "of disk"), ({"vocab_size": 10**9}, "of memory")]
)
def test_too_little_disk_or_memory_is_refused_beforehand(trained, tmp_path, monkeypatch, changes, lacking):
    saved = runs.take(store := Store("default"), None, False, print)
    huge = runs.Chosen(saved.of.node, saved.of.record.but(shape=saved.of.record.shape.but(**changes)))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=10**14))
    with pytest.raises(FleetError, match=f"needs .* {lacking}"):
        export.export(store, runs.Saved(huge, saved.folder, saved.manifest), "gguf", ["F16"], tmp_path / "out", print)
    assert not (tmp_path / "out").exists()
