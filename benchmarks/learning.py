"""Held-out accuracy by step: a node beside trl.GRPOTrainer on `arithmetic`, over three seeds.

Both get the same problems in the same order, and both adapters sit a node's own exam.
"""

import copy
import json
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

from peft import get_peft_model_state_dict, set_peft_model_state_dict
from trainers import Record, Workload, alone, cpu_node, fleet, start_node, train, trl_defaults

SEEDS, EXAMS_AT = (1, 2, 3), (4, 8, 12)


def curve(trainer: Callable[..., None], seed: int) -> list[float]:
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
    return accuracies


def main() -> None:
    means = []
    for trainer in (fleet, trl_defaults):
        curves = []
        for seed in SEEDS:
            curves.append(alone(curve, trainer, seed))
            print(trainer.__name__, f"seed={seed}", *(f"{accuracy:.3f}" for accuracy in curves[-1]), flush=True)
        means.append(statistics.fmean(accuracy for one in curves for accuracy in one))
    print(json.dumps({"ratios": {"accuracy": round(means[0] / means[1], 2)}}))


if __name__ == "__main__":
    main()
