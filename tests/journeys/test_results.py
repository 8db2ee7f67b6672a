import json
import os
import struct
from pathlib import Path

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from fleet.ops import watcher
from fleet.store.fleets import Store
from fleet_node.tasks import load_task
from tests.rig.hub import Hub
from tests.rig.llama import llama_server
from tests.rig.model import SAMPLE
from tests.rig.tools import until


def records_in(log):
    """It is in LevelDB's log format: blocks of 32 KiB, holding pieces with a checksum, a length and a kind."""
    place, record = 7, b""
    while place + 7 <= len(log):
        length, kind = struct.unpack_from("<HB", log, place + 4)
        record, place = record + log[place + 7 : place + 7 + length], place + 7 + length
        place += left if (left := -place % 2**15) < 7 else 0
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""


def logged_offline(folder):
    """By the run's id: its project, its entity and each row of its history."""
    runs = {}
    for path in folder.glob("**/offline-run-*/*.wandb"):
        records = list(records_in(path.read_bytes()))
        [run] = [record.run for record in records if record.HasField("run")]
        rows = [record.history.item for record in records if record.HasField("history")]
        runs[run.run_id] = (
            run.project,
            run.entity,
            [{i.key or i.nested_key[0]: i.value_json for i in row} for row in rows],
        )
    return runs


def test_a_run_is_pulled_judged_published_logged_and_talked_to(user, market, rig, tiny, tiny_model):
    market.rig, store = rig, Store("default")
    with Hub(tiny_model) as hub:
        up = ["up", "--provider", "octa", "--gpus", 2, "--yes", "--push", "mine", "--wandb", "on", *tiny]
        assert "--wandb needs a login" in user.run(*up, code=2).stderr
        wandb = {"MODE": "offline", "API_KEY": "planted" + "0" * 33, "ENTITY": "us", "PROJECT": "sums"}
        (user.folder / ".env").write_text("".join(f"WANDB_{name}={value}\n" for name, value in wandb.items()))
        assert "needs a Hugging Face token" in user.run(*up, code=2).stderr and not market.orders
        user.environment |= hub.environment | {"HF_TOKEN": hub.token, "HF_HUB_DISABLE_XET": "1"}
        user.run(*up)
        nodes = user.until_nodes(lambda node: node["updates"] > 8, "has sat some exams")

        pulled = user.json("pull")
        assert all(run["best_step"] % 4 == 0 and run["best_accuracy"] >= run["accuracy"] for run in pulled)
        live = user.json("eval")["standings"]
        assert {one["sat_on"] for one in live} == {"octa-1", "octa-2"} and {one["problems"] for one in live} == {104}
        assert {one["node"] for one in live} == {None, *nodes} and all(
            one["usd_spent"] > 0 for one in live if one["node"]
        )
        assert {name: node["pid"] for name, node in user.nodes().items()} == {
            n: node["pid"] for n, node in nodes.items()
        }
        until(lambda: hub.commits and len(list(user.state.glob("fleets/**/*.wandb"))) == 2, "it is published", 120)
        assert not any(host.holds(f"{hub.token}\n{wandb['API_KEY']}") for host in market.hosts)

        user.run("down")
        until(lambda: not watcher.is_alive(store), "the watcher has published the end")
        [_, best] = user.json("export")["files"]
        assert hub.pushed["someone/mine"]["adapter_model.safetensors"] == (user.folder / best).read_bytes()
    assert "--push failed" in str(user.json("status")["incidents"])  # this model's tokeniser has no GGUF

    logged = logged_offline(user.state)
    assert logged.keys() == {node["run"] for node in nodes.values()}
    for project, entity, rows in logged.values():
        assert (project, entity) == ("sums", "us") and {"steps", "reward", "accuracy_ratio", "gpu_watts"} < set(
            rows[-1]
        )

    def untrained(standings):
        return [one["accuracy"] for one in standings if not one["node"]]

    [trained] = [one for one in user.json("eval", "node-1")["standings"] if one["node"]]
    assert (
        trained["sat_on"] == "this machine" and trained["interval"][0] <= trained["accuracy"] < trained["interval"][1]
    )
    assert [pytest.approx(trained["accuracy"] - trained["gain"])] == untrained(live)
    answers = user.run("chat", "--json", typing="What is 1 + 2?\nAnd 3?\n\nWhat is 1 + 2?\n").stdout.splitlines()
    assert len(answers) == 3 and answers[0] == answers[2] and "answer" in json.loads(answers[0])
    assert hub.token not in user.transcript and wandb["API_KEY"] not in user.transcript


if os.environ.get("DEMO"):

    @pytest.fixture
    def demo(user):
        """DEMO is the folder that `make demo` has left."""
        user.environment = os.environ | {"FLEET_HOME": str(Path(os.environ["DEMO"]).absolute())}

    def test_the_demos_tokens_and_logits_are_the_same_in_llama_cpp(user, demo):
        import peft
        import torch
        import transformers

        user.run("export", "--name", "demo", "--out", "adapter")
        user.run("export", "--name", "demo", "--quant", "F16", "--out", "gguf")
        model = peft.AutoPeftModelForCausalLM.from_pretrained(
            user.folder / "adapter", dtype=torch.float32, use_kernels=False
        )
        tokenizer, gaps = transformers.AutoTokenizer.from_pretrained(model.config.name_or_path), []
        with llama_server(user.folder / "gguf/model-F16.gguf") as ask:
            for question in (SAMPLE, "What is 7 - 12?", "Name a colour."):
                turn = [{"role": "user", "content": question}]
                tokens = tokenizer(
                    text := tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)
                ).input_ids
                assert ask("/tokenize", content=text, add_special=True)["tokens"] == tokens
                [theirs] = ask("/completion", prompt=tokens, n_predict=1, n_probs=20)["completion_probabilities"]
                expected = model(torch.tensor([tokens])).logits[0, -1].log_softmax(-1).tolist()
                gaps += [abs(one["logprob"] - expected[one["id"]]) for one in theirs["top_logprobs"]]
        print(f"\nlargest gap in log-probability: {max(gaps):.3f}")
        assert len(gaps) == 60 and max(gaps) < 0.05

    def test_the_demos_model_answers_as_well_in_llama_cpp(user, demo):
        exported = user.json("export", "--name", "demo", "--quant", "all")
        standings = user.json("eval", exported["run"], "--best", "--name", "demo")["standings"]
        [expected] = [one["accuracy"] for one in standings if one["node"]]
        task, found = load_task("arithmetic"), {}
        for gguf in (user.folder / name for name in exported["files"] if name.endswith(".gguf")):
            with llama_server(gguf) as ask:

                def score(problem):
                    turn = [{"role": "user", "content": problem.question}]
                    reply = ask("/v1/chat/completions", messages=turn, temperature=0, max_tokens=16)
                    return task.score(problem, [reply["choices"][0]["message"]["content"]])[0]

                scores = list(map(score, task.held_out()))
            found[gguf.stem.removeprefix("model-")] = sum(scores) / len(scores), gguf.stat().st_size // 2**20
        print(f"\ntransformers: {expected}; llama.cpp, with MiB: {found}")
        assert len(found) == 5 and all(abs(found[quant][0] - expected) <= 0.05 for quant in ("F16", "Q6_K"))
