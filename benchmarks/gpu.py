"""Every figure that needs a GPU, with randomly initialised Qwen2.5 models. It exits with 1 if a target is missed.

Under each cap, the node is planned as `fleet up` would plan it for that much free memory. The peak is that of
torch's allocator plus the CUDA context, so nothing else may use the card.
With REHEARSE=1 it runs on the CPU with a toy, to check itself.
"""

import json
import os
import string
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers
from trainers import Workload, alone, fleet, measure, start_node, trl_defaults

from fleet.model import Base, Card, Slot
from fleet.plan import sizing
from fleet.plan.placing import Job
from fleet.settings import Settings
from fleet_node.contract.footprint import MIB, Shape, peak_mib
from fleet_node.contract.spec import Lora, NodeSpec, Run, Weights

IS_REHEARSAL = bool(os.environ.get("REHEARSE"))
DEVICE = "cpu" if IS_REHEARSAL else "cuda"
TOY = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 64}
CAPS_GIB = (3, 6) if IS_REHEARSAL else (3, 6, 8, 12, 16, 24, 80)
MOST_RANDOM_PARAMETERS = 2e9
LEAST_RATIO, MOST_ERROR = 4, 0.15


def write_model(folder: Path, shape: Shape) -> None:
    words = ["<end>", "<unknown>", "<answer>", *string.ascii_lowercase]
    core = Tokenizer(models.WordLevel({word: id for id, word in enumerate(words)}, unk_token="<unknown>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "{% for one in messages %}{{ one.content }} {% endfor %}<answer> "
    ends = {"eos_token": "<end>", "pad_token": "<end>"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, chat_template=template, **ends)
    sizes = shape.model_dump(exclude_none=True, exclude={"model_type"}) | (TOY if IS_REHEARSAL else {})
    is_random = shape.parameters <= MOST_RANDOM_PARAMETERS
    with torch.device(DEVICE if is_random else "meta"):
        config = transformers.Qwen2Config(**sizes, eos_token_id=0)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder) if is_random else write_zeros(model, folder)
    tokenizer.save_pretrained(folder)


def write_zeros(model: torch.nn.Module, folder: Path) -> None:
    """As sparse files, so that 72B parameters take no disk and no time."""
    model.config.save_pretrained(folder)
    file_of = {name: f"model-{place}.safetensors" for place, (name, _) in enumerate(model.named_parameters())}
    for name, weight in model.named_parameters():
        header = json.dumps({name: {"dtype": "BF16", "shape": weight.shape, "data_offsets": [0, weight.nbytes]}})
        with (folder / file_of[name]).open("wb") as file:
            file.write((504).to_bytes(8, "little") + header.ljust(504).encode())
            file.truncate(512 + weight.nbytes)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": file_of}))


def planned(folder: Path, mib: int, model: str | None) -> tuple[NodeSpec, int]:
    """With its predicted peak."""
    capability = 8.0 if IS_REHEARSAL else float("{}.{}".format(*alone(torch.cuda.get_device_capability)))
    card = Card(uuid="", index=0, model="", total_mib=mib, free_mib=mib, capability=capability)
    base = model and Base(weights=Weights(name=model, revision=""), shape=sizing.GPU_LADDER[model])
    node = Job(Settings(), base).new_run(Slot(card=card, on_gpu=True, memory_mib=mib), 2**30)
    weights = Weights(name=node.model, revision=node.model.rpartition("/")[2], uploaded=True)
    if not (folder / weights.revision).exists():
        alone(write_model, folder / weights.revision, node.shape)
    run, training = (
        Run(id="bench", task="arithmetic", weights=weights, lora=Lora()),
        node.training.but(eval_steps=10**6),
    )
    size = node.size.but(device=DEVICE, **{"groups": 1} if IS_REHEARSAL else {})
    spec = NodeSpec(
        name="bench", generation=1, run=run, training=training, size=size, vram_mib=None if IS_REHEARSAL else mib
    )
    return spec, peak_mib(node.shape, Lora(), training, node.size)


def under_cap(spec: NodeSpec) -> dict[str, float]:
    context = 0.0
    if not IS_REHEARSAL:
        torch.ones(8, 8, device="cuda") @ torch.ones(8, 8, device="cuda")
        free, total = torch.cuda.mem_get_info()
        context = (total - free - torch.cuda.memory_reserved()) / MIB
    with tempfile.TemporaryDirectory() as folder:
        node = start_node(Workload(spec, 0, is_fixed=True), Path(folder))
        node.fit_the_worst_case()
        for _ in range(2):
            node.iterate()
    return {
        "peak_mib": context + torch.cuda.max_memory_reserved() / MIB,
        "kept_its_size": node.size == spec.size,
        "updates": node.progress.updates,
        "graphs": node.policy._passes.replayer.is_on,
    }


def main() -> None:
    if not (IS_REHEARSAL or alone(torch.cuda.is_available)):
        sys.exit("torch finds no GPU here")
    card_mib = 81920 if IS_REHEARSAL else alone(torch.cuda.mem_get_info)[1] // MIB
    ratios, missed = {}, []
    with tempfile.TemporaryDirectory() as os.environ["FLEET_MODELS"]:
        folder = Path(os.environ["FLEET_MODELS"])
        for name in list(sizing.GPU_LADDER)[: 1 if IS_REHEARSAL else 2]:
            workload = Workload(planned(folder, card_mib, name)[0], 4).fixed(2, 135, 64)
            ours, theirs = (measure(name, trainer, workload)["seconds"] for trainer in (fleet, trl_defaults))
            ratios[f"step_{name.split('-')[1]}"] = round(theirs / ours, 2)
            missed += [f"speed of {name}"] * (theirs / ours < LEAST_RATIO)
        for cap in (gib * 1024 for gib in CAPS_GIB if gib * 1024 * 0.95 <= card_mib):
            spec, predicted = planned(folder, cap := min(cap, card_mib), None)
            found = alone(under_cap, spec)
            print(f"cap_mib={cap}", spec.run.weights.name, spec.size, f"predicted_mib={predicted}", found, flush=True)
            is_close = abs(predicted - found["peak_mib"]) <= MOST_ERROR * found["peak_mib"]
            missed += [
                f"{what} under {cap} MiB"
                for what, ok in (found | {"prediction": is_close, "cap": found["peak_mib"] <= cap}).items()
                if not ok
            ]
    print(*(f"missed: {what}" for what in missed), json.dumps({"ratios": ratios}), sep="\n")
    sys.exit(bool(missed) and not IS_REHEARSAL)


if __name__ == "__main__":
    main()
