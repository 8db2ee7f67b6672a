"""Held-out accuracy by step: a node beside trl.GRPOTrainer on `arithmetic`, over three seeds.

Both get the same problems in the same order, and both adapters sit a node's own exam.
"""

import copy
import itertools
import json
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from peft import get_peft_model_state_dict, set_peft_model_state_dict
from trainers import Record, Workload, alone, cpu_node, fleet, start_node, train, trl_defaults

SEEDS, EXAMS_AT = (1, 2, 3), (3, 6, 9)


def curve(trainer: Callable[..., None], seed: int) -> list[float]:
    torch.set_num_threads(1)
    spec, adapters = cpu_node(run_id=f"seed {seed}"), []
    workload = Workload(spec.but(run=spec.run.but(task="arithmetic")), EXAMS_AT[-1], seed=seed)

    def keep(step: int, model: object) -> None:
        if step in EXAMS_AT:
            adapters.append(copy.deepcopy(get_peft_model_state_dict(model, save_embedding_layers=False)))

    train(trainer, workload, Record(keep))
    with tempfile.TemporaryDirectory() as folder:
        node, accuracies = start_node(workload, Path(folder)), []
        for adapter in adapters:
            set_peft_model_state_dict(node.policy.model, adapter)
            accuracies.append(node.sit_exam())
    print(trainer.__name__, f"seed={seed}", *(f"{accuracy:.3f}" for accuracy in accuracies), flush=True)
    return accuracies


def main() -> None:
    runs = list(itertools.product((trl_defaults, fleet), SEEDS))
    with ThreadPoolExecutor(len(SEEDS)) as threads:  # nothing is timed, so the seeds run side by side
        curves = list(threads.map(lambda run: alone(curve, *run), runs))
    theirs, ours = (statistics.fmean(itertools.chain(*half)) for half in (curves[: len(SEEDS)], curves[len(SEEDS) :]))
    print(json.dumps({"ratios": {"accuracy": round(ours / theirs, 2)}}))


if __name__ == "__main__":
    main()
