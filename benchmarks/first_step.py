"""From a host with only sshd to its first optimiser step on `arithmetic`: `fleet up` beside the way of the guides."""

import json
import os
import re
import shlex
import time
from pathlib import Path

from fleet import assets
from fleet_node.contract.catalogue import TASKS
from fleet_node.tasks import load_task
from tests.rig.hosts import ON_DISK, Rig
from tests.rig.tools import until
from tests.rig.user import User

HUB = {name: value for name, value in os.environ.items() if name.startswith("HF_HUB_")}
TRAIN = """
import json, re, datasets, peft, trl

rows, settings = json.load(open("/problems.json"))
def reward(completions, answer, **_):
    return [float(re.findall(r"-?\\d+", one[0]["content"])[-1:] == [right]) for one, right in zip(completions, answer)]
# Without these, TRL's default of bf16 takes minutes for a step.
has_bf16 = bool(re.search("avx512_bf16|amx_bf16", open("/proc/cpuinfo").read()))
settings["per_device_train_batch_size"] = 32
config = trl.GRPOConfig("out", **settings, max_steps=1, use_cpu=True, bf16=has_bf16)
config.model_init_kwargs = {"use_kernels": False}  # the lock has no kernels
lora = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
model = "HuggingFaceTB/SmolLM2-135M-Instruct"
trl.GRPOTrainer(model, reward, config, datasets.Dataset.from_list(rows), peft_config=lora).train()
"""


def by_the_guides(rig: Rig) -> float:
    """With the packages and the torch build of fleet's own lock."""
    lock = assets.node_files()["locks/cu13.txt"].decode()
    rows = [
        {"prompt": [{"role": "user", "content": one.question}], "answer": str(one.columns["answer"])}
        for one in map(load_task("arithmetic").problem, range(64))
    ]
    settings = TASKS["arithmetic"].training.model_dump(exclude={"max_prompt_length", "eval_steps"})
    pins = "\n".join(re.findall(r"^(\w.*?) \\$", lock, re.MULTILINE))
    files = {"/pins.txt": pins, "/train.py": TRAIN, "/problems.json": json.dumps([rows, settings])}
    host, began = rig.start(bare=True, cold=True, volumes=ON_DISK, files=files), time.perf_counter()
    steps = {
        "apt": "apt-get -qq update && apt-get -qq install python3 python3-venv",
        "pip": "python3 -m venv env && env/bin/pip install -q --no-deps -r /pins.txt",
        "train": shlex.join(
            ["env", *(f"{name}={value}" for name, value in HUB.items()), "env/bin/python", "/train.py"]
        ),
    }
    for name, script in steps.items():
        host.run(f"cd /root && {script}")
        print(f"guides {name}={time.perf_counter() - began:.1f}", flush=True)
    taken = time.perf_counter() - began
    host.remove()
    return taken


def by_fleet(rig: Rig, folder: Path) -> float:
    host, user = rig.start(bare=True, cold=True, volumes=ON_DISK, told=HUB), User(folder)
    del user.environment["HF_ENDPOINT"]
    try:
        began = time.perf_counter()
        up = user.start("up", "--host", host.address(), "--ssh-key", rig.key, "--task", "arithmetic", "--yes")
        for line in up.stderr:
            print(f"fleet {time.perf_counter() - began:.1f} {line.strip()[:100]}", flush=True)
        assert up.wait() == 0
        until(lambda: re.search(r"updates [1-9]", host.run("cat /root/.fleet/fleets/*/*/output.log")), "it has learned")
        return time.perf_counter() - began
    finally:
        user.run("down", "--discard", code=None)


def first_step_ratio(rig: Rig, folder: Path) -> float:
    """The guides go second, so that any cache on the way is in their favour."""
    ours, theirs = by_fleet(rig, folder), by_the_guides(rig)
    print(f"first_step fleet={ours:.1f} guides={theirs:.1f}")
    return round(theirs / ours, 2)
