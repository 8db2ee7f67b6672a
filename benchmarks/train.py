"""A node's iteration beside a step of trl.GRPOTrainer: the same model, LoRA, prompts, sampling and threads, on a CPU.

Each trainer runs alone in a new process. Its first step is a warm-up, and the mean of the others is reported.
"""

import itertools
import json
import multiprocessing
import random
import resource
import statistics
import string
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import transformers

from fleet.hosts.local import LocalLink
from fleet.hosts.probe import read_facts
from fleet.model import Host, Share
from fleet.ops import models
from fleet.plan import sizing
from fleet.plan.hosting import plan_host
from fleet.plan.placing import Job
from fleet.settings import Settings
from fleet_node.contract.identity import Identity
from fleet_node.contract.spec import Lora, NodeSpec, Run
from fleet_node.tasks import load_task
from fleet_node.tasks.task import Problem, Task, problem_id

[MODEL] = sizing.CPU_LADDER
PROMPT_TOKENS, NEW_TOKENS = 135, 64
STEPS = {"fixed": 4, "tasks": 9}


class Fixed(Task):
    """Prompts of one length that share only the chat template, and rewards that let no group be skipped."""

    def __init__(self) -> None:
        self._turns = itertools.cycle([0.0, 1.0])
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        chat = tokenizer.apply_chat_template([{"role": "user", "content": "a"}], add_generation_prompt=True)
        self._letters = PROMPT_TOKENS - len(chat["input_ids"]) + 1

    def problem(self, id: int) -> Problem:
        return Problem(id, " ".join(random.Random(id).choices(string.ascii_lowercase, k=self._letters)), {})

    def reward(self, problem: Problem, completion: str) -> float:
        return next(self._turns)


def job(workload: str) -> tuple[NodeSpec, Task]:
    """What `fleet up` would give a CPU node, with the fixed workload's lengths and batch over it."""
    with LocalLink(Path(tempfile.gettempdir())) as link:
        facts = read_facts(link, is_local=True)
    here = Host(name="local", provider="local", share=Share(cpu_nodes=1))
    [node] = plan_host(here, facts, Job(Settings(), None), []).assign([], [])
    run = Run(id="bench", task=node.task, weights=models.resolve(MODEL).weights, lora=Lora())
    training, size, task = node.training.but(eval_steps=10**6), node.size, load_task(node.task)
    if workload == "fixed":
        training = training.but(max_prompt_length=PROMPT_TOKENS, max_completion_length=NEW_TOKENS)
        size, task = size.but(groups=2), Fixed()
    return NodeSpec(name="bench", generation=1, run=run, training=training, size=size), task


def fleet(workload: str, folder: Path) -> tuple[list[float], list[list[float]], int]:
    """When each step ended, each group's rewards, and how many tokens were sampled."""
    from fleet_node.loop import Node
    from fleet_node.swarm.pool import Pool

    spec, task = job(workload)
    node = Node(folder, spec, Pool(Identity.generate(), spec.run.task), lambda: False)
    node.task, node.progress = task, node.progress.but(accuracy=0.0)  # no exam, since TRL sits none
    if workload == "fixed":
        node.policy.end_tokens = node.policy.model.generation_config.eos_token_id = []
    ends, rewards, share = [], [], node.share
    node.share = lambda groups: (share(groups), rewards.extend(group.rewards for group in groups))
    for _ in range(STEPS[workload]):
        node.iterate()
        ends.append(time.perf_counter())
    return ends, rewards, node.progress.tokens


def trl_defaults(workload: str, folder: Path, **tuning: object) -> tuple[list[float], list[list[float]], int]:
    import datasets
    import peft
    import trl

    spec, task = job(workload)
    each, steps = spec.training.num_generations, STEPS[workload]
    drawn = (task.problem(problem_id(spec.run.id, position)) for position in itertools.count())
    problems = list(itertools.islice((one for one in drawn if not one.held_out), steps * spec.size.groups))
    rows = [{"prompt": [{"role": "user", "content": one.question}], "index": i} for i, one in enumerate(problems)]
    ends, rewards, lengths = [], [], []

    def reward(completions: list, completion_ids: list, index: list[int], **_: object) -> list[float]:
        texts = [completion[0]["content"] for completion in completions]
        groups = [task.score(problems[index[i]], texts[i : i + each]) for i in range(0, len(texts), each)]
        rewards.extend(groups)
        lengths.extend(map(len, completion_ids))
        return list(itertools.chain(*groups))

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_: object, **__: object) -> None:
            ends.append(time.perf_counter())

    config = trl.GRPOConfig(
        str(folder),
        **spec.training.model_dump(exclude={"max_prompt_length", "eval_steps"}),
        **tuning,
        per_device_train_batch_size=spec.size.groups * each,
        generation_kwargs={"min_new_tokens": NEW_TOKENS} if workload == "fixed" else None,
        max_steps=steps,
        lr_scheduler_type="constant",
        shuffle_dataset=False,
        use_cpu=True,
        report_to="none",
        save_strategy="no",
        disable_tqdm=True,
    )
    lora = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", **spec.run.lora.model_dump())
    model = transformers.AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.bfloat16 if tuning else torch.float32, use_kernels=False
    )
    trainer = trl.GRPOTrainer(model, reward, config, datasets.Dataset.from_list(rows), peft_config=lora)
    trainer.pop_callback(transformers.PrinterCallback)
    trainer.add_callback(Clock())
    trainer.train()
    return ends, rewards, sum(lengths)


def trl_tuned(workload: str, folder: Path) -> tuple[list[float], list[list[float]], int]:
    """With bf16 weights and no recomputation."""
    return trl_defaults(workload, folder, gradient_checkpointing=False)


def measure(trainer: str, workload: str) -> dict[str, float]:
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        ends, rewards, tokens = globals()[trainer](workload, Path(folder))
    length = tokens / sum(map(len, rewards))
    assert workload != "fixed" or length == NEW_TOKENS
    return {
        "seconds": (ends[-1] - ends[0]) / (len(ends) - 1),
        "peak_gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        "tokens_a_rollout": length,
        "groups_without_signal": statistics.fmean(len(set(group)) == 1 for group in rewards),
    }


def main() -> None:
    results = {}
    for key in itertools.product(("fleet", "trl_defaults", "trl_tuned"), STEPS):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results[key] = process.submit(measure, *key).result()
        print(*key, *(f"{name}={value:.2f}" for name, value in results[key].items()), flush=True)
    figures = {"step_fixed": ("fixed", "seconds"), "step_tasks": ("tasks", "seconds"), "memory": ("fixed", "peak_gib")}
    ratios = {
        name + suffix: round(results[peer, workload][figure] / results["fleet", workload][figure], 2)
        for suffix, peer in (("", "trl_defaults"), ("_tuned", "trl_tuned"))
        for name, (workload, figure) in figures.items()
    }
    print(json.dumps({"ratios": ratios}))


if __name__ == "__main__":
    main()
