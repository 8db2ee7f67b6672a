"""A node's iteration beside a step of trl.GRPOTrainer, on a CPU."""

import json

from trainers import Workload, cpu_node, fleet, measure, trl_defaults, trl_tuned


def main() -> None:
    small, larger = cpu_node(), cpu_node("HuggingFaceTB/SmolLM2-360M-Instruct")
    both = {"": trl_defaults, "_tuned": trl_tuned}
    cases = {
        "fixed": (Workload(small, 4).fixed(2, 135, 64), both),
        "tasks": (Workload(small, 9), both),
        "360m": (Workload(larger, 2).fixed(1, 135, 64), {"": trl_defaults}),
        "long_prompts": (Workload(small, 2).fixed(1, 512, 32), {"": trl_defaults}),
        "long_completions": (Workload(small, 2).fixed(1, 48, 320), {"": trl_defaults}),
    }
    ratios = {}
    for name, (workload, peers) in cases.items():
        ours = measure(name, fleet, workload)
        for suffix, peer in peers.items():
            theirs = measure(name, peer, workload)
            ratios[f"step_{name}{suffix}"] = round(theirs["seconds"] / ours["seconds"], 2)
            memory = "memory" if name == "fixed" else f"memory_{name}"
            ratios[memory + suffix] = round(theirs["peak_gib"] / ours["peak_gib"], 2)
    print(json.dumps({"ratios": ratios}))


if __name__ == "__main__":
    main()
