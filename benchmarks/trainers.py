"""A node and trl.GRPOTrainer, set up alike: the same model, LoRA, prompts, sampling and threads."""

import itertools
import multiprocessing
import os
import random
import resource
import statistics
import string
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers

from fleet.model import Host, Share
from fleet.plan.hosting import plan_host
from fleet.plan.placing import Job
from fleet.settings import Settings
from fleet_node.contract.identity import Identity
from fleet_node.contract.spec import Lora, NodeSpec, Run
from fleet_node.tasks import load_task
from fleet_node.tasks.task import Problem, Task, problem_id

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def source_of(spec: NodeSpec) -> str:
    weights = spec.run.weights
    return f"{os.environ['FLEET_MODELS']}/{weights.revision}" if weights.uploaded else weights.name


class Fixed(Task):
    """Prompts of one length that share only the chat template, and rewards that let no group be skipped."""

    def __init__(self, spec: NodeSpec) -> None:
        self._turns = itertools.cycle([0.0, 1.0])
        tokenizer = transformers.AutoTokenizer.from_pretrained(source_of(spec))
        chat = tokenizer.apply_chat_template([{"role": "user", "content": "a"}], add_generation_prompt=True)
        self._letters = spec.training.max_prompt_length - len(chat["input_ids"]) + 1

    def problem(self, id: int) -> Problem:
        return Problem(id, " ".join(random.Random(id).choices(string.ascii_lowercase, k=self._letters)), {})

    def reward(self, problem: Problem, completion: str) -> float:
        return next(self._turns)


def cpu_node(model: str = SMALL, run_id: str = "bench") -> NodeSpec:
    """What `fleet up --model` would give a CPU node."""
    from fleet.hosts.local import LocalLink  # the GPU's benchmarks run where the controller's packages are missing
    from fleet.hosts.probe import read_facts
    from fleet.ops import models

    with LocalLink(Path(tempfile.gettempdir())) as link:
        facts = read_facts(link, is_local=True)
    here, base = Host(name="local", provider="local", share=Share(cpu_nodes=1)), models.resolve(model)
    [node] = plan_host(here, facts, Job(Settings(device="cpu"), base), []).assign([], [])
    run = Run(id=run_id, task=node.task, weights=base.weights, lora=Lora())
    return NodeSpec(name="bench", generation=1, run=run, training=node.training.but(eval_steps=10**6), size=node.size)


@dataclass(frozen=True)
class Workload:
    spec: NodeSpec
    steps: int
    is_fixed: bool = False
    """Every prompt and completion has its full length, and no group can be skipped."""
    seed: int = 0

    def fixed(self, groups: int, prompt: int, completion: int) -> "Workload":
        training = self.spec.training.but(max_prompt_length=prompt, max_completion_length=completion)
        return Workload(self.spec.but(training=training, size=self.spec.size.but(groups=groups)), self.steps, True)

    def task(self) -> Task:
        return Fixed(self.spec) if self.is_fixed else load_task(self.spec.run.task)


@dataclass
class Record:
    after_step: Callable[[int, Any], None] = lambda step, model: None
    ends: list[float] = field(default_factory=list)
    rewards: list[list[float]] = field(default_factory=list)
    tokens: int = 0

    def end_step(self, model: Any) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self.ends.append(time.perf_counter())
        self.after_step(len(self.ends), model)


def start_node(workload: Workload, folder: Path) -> Any:
    from fleet_node.loop import Node
    from fleet_node.swarm.pool import Pool

    node = Node(folder, workload.spec, Pool(Identity.generate(), workload.spec.run.task), lambda: False)
    node.task, node.progress = workload.task(), node.progress.but(accuracy=0.0)  # no exam, since TRL sits none
    if workload.is_fixed:
        node.policy.end_tokens = node.policy.model.generation_config.eos_token_id = []
    return node


def fleet(workload: Workload, folder: Path, record: Record) -> None:
    node = start_node(workload, folder)
    share = node.share
    node.share = lambda groups: (share(groups), record.rewards.extend(group.rewards for group in groups))
    for _ in range(workload.steps):
        node.iterate()
        record.end_step(node.policy.model)
    record.tokens = node.progress.tokens


def trl_defaults(workload: Workload, folder: Path, record: Record, **tuning: object) -> None:
    import datasets
    import peft
    import trl

    spec, task, each = workload.spec, workload.task(), workload.spec.training.num_generations
    drawn = (task.problem(problem_id(spec.run.id, position)) for position in itertools.count())
    problems = list(itertools.islice((one for one in drawn if not one.held_out), workload.steps * spec.size.groups))
    rows = [{"prompt": [{"role": "user", "content": one.question}], "index": i} for i, one in enumerate(problems)]

    def reward(completions: list, completion_ids: list, index: list[int], **_: object) -> list[float]:
        texts = [completion[0]["content"] for completion in completions]
        groups = [task.score(problems[index[i]], texts[i : i + each]) for i in range(0, len(texts), each)]
        record.rewards += groups
        record.tokens += sum(map(len, completion_ids))
        return list(itertools.chain(*groups))

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_: object, model: Any, **__: object) -> None:
            record.end_step(model)

    config = trl.GRPOConfig(
        str(folder),
        **spec.training.model_dump(exclude={"max_prompt_length", "eval_steps"}),
        **tuning,
        per_device_train_batch_size=spec.size.groups * each,
        generation_kwargs={"min_new_tokens": spec.training.max_completion_length} if workload.is_fixed else None,
        max_steps=workload.steps,
        lr_scheduler_type="constant",
        shuffle_dataset=False,
        seed=workload.seed,
        use_cpu=spec.size.device == "cpu",
        report_to="none",
        save_strategy="no",
        disable_tqdm=True,
    )
    lora = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", **spec.run.lora.model_dump())
    model = transformers.AutoModelForCausalLM.from_pretrained(
        source_of(spec), dtype=torch.bfloat16 if tuning else torch.float32, use_kernels=False
    )
    trainer = trl.GRPOTrainer(model, reward, config, datasets.Dataset.from_list(rows), peft_config=lora)
    trainer.pop_callback(transformers.PrinterCallback)
    trainer.add_callback(Clock())
    trainer.train()


def trl_tuned(workload: Workload, folder: Path, record: Record) -> None:
    """With bf16 weights and no recomputation."""
    trl_defaults(workload, folder, record, gradient_checkpointing=False)


def train(trainer: Callable[..., None], workload: Workload, record: Record) -> None:
    transformers.logging.disable_progress_bar()
    torch.manual_seed(workload.seed)
    with tempfile.TemporaryDirectory() as folder:
        trainer(workload, Path(folder), record)


def _measure(trainer: Callable[..., None], workload: Workload) -> dict[str, float]:
    train(trainer, workload, record := Record())
    length = record.tokens / sum(map(len, record.rewards))
    assert not workload.is_fixed or length == workload.spec.training.max_completion_length
    on_gpu = workload.spec.size.device == "cuda"
    peak = torch.cuda.max_memory_reserved() if on_gpu else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {
        "seconds": (record.ends[-1] - record.ends[0]) / (len(record.ends) - 1),
        "peak_gib": peak / 2**30,
        "tokens_a_rollout": length,
        "groups_without_signal": statistics.fmean(len(set(group)) == 1 for group in record.rewards),
    }


def alone(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def measure(name: str, trainer: Callable[..., None], workload: Workload) -> dict[str, float]:
    """In a new process. The first step is a warm-up, and the time is the mean of the others."""
    figures = alone(_measure, trainer, workload)
    print(name, trainer.__name__, *(f"{what}={value:.2f}" for what, value in figures.items()), flush=True)
    return figures
