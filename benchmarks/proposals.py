"""How many of the CPU default model's `codezero` proposals pass the checks, over all five difficulties."""

import json
import random
import tempfile
from pathlib import Path

import torch
from trainers import cpu_node

from fleet_node.contract.catalogue import PROBLEMS, TASKS
from fleet_node.tasks import codezero
from fleet_node.train.policy import Policy

EACH = 8


def main() -> None:
    torch.manual_seed(0)
    spec, dice, levels = cpu_node(), random.Random(0), range(1, len(codezero.LEVELS) + 1)
    policy, requests = Policy(spec.run, spec.size), [codezero.request_for(n, dice) for n in levels for _ in range(EACH)]
    written = policy.complete(
        [*map(policy.prompt_tokens, requests)], TASKS["codezero"].training.max_completion_length, 1.0
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, PROBLEMS).touch()
        task, exercises = codezero.CodeZero(Path(folder)), [codezero.read_exercise(one.text) for one in written]
        kept = sum(bool(one and task.admit(one, to_solve=False)) for one in exercises)
    print(json.dumps({"written": len(written), "well_formed": sum(map(bool, exercises)), "kept": kept}))


if __name__ == "__main__":
    main()
