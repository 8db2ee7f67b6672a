"""500 iterations of a CPU node on `reasoning-easy`, whose lengths vary. It fails unless:

- its memory stays within 10% from step 50 on;
- after 200 steps, and at the end, the base weights are bit for bit what they were;
- and the sampler's log-probabilities are then those of the update's forward pass.
"""

import json
import sys
import tempfile
from pathlib import Path

import psutil
import torch
from trainers import Workload, cpu_node, start_node

sys.path.append(str(Path(__file__).parents[1]))
from tests.rig.probes import log_probs_three_ways

STEPS, WINDOW = 500, 50
MOST_GROWTH, MOST_MEAN_GAP = 1.1, 0.05


def digest(node: object) -> int:
    frozen = (p for p in node.policy.model.parameters() if not p.requires_grad)
    return hash(tuple(hash(p.view(torch.uint8).numpy().tobytes()) for p in frozen))


def main() -> None:
    torch.manual_seed(0)
    spec = cpu_node()
    with tempfile.TemporaryDirectory() as folder:
        node = start_node(Workload(spec.but(size=spec.size.but(groups=1)), STEPS), Path(folder))
    base, resident = digest(node), []
    for step in range(1, STEPS + 1):
        node.iterate()
        resident.append(psutil.Process().memory_info().rss / 2**20)
        if step % WINDOW == 0:
            about = f"updates={node.progress.updates} tokens={node.progress.tokens}"
            print(
                f"step={step} {about} rss_mib={min(resident[-WINDOW:]):.0f}-{max(resident[-WINDOW:]):.0f}", flush=True
            )
        if step in (200, STEPS):
            sampled, trained, untrained = log_probs_three_ways(node.policy, node.exam[0][1], 8)
            gap, learned = (sampled - trained).abs(), (trained - untrained).abs().mean()
            print(
                f"log-probabilities: gap mean={gap.mean():.4f} max={gap.max():.4f}; from the base model={learned:.2f}"
            )
            assert digest(node) == base and gap.mean() < MOST_MEAN_GAP
    growth = max(resident[WINDOW:]) / max(resident[:WINDOW])
    print(json.dumps({"ratios": {"flat_memory": round(MOST_GROWTH / growth, 2)}}))
    assert growth <= MOST_GROWTH


if __name__ == "__main__":
    main()
