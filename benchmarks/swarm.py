"""Four nodes together beside the same nodes alone, over three seeds, and a swarm of unlike models.

Each finished run is kept in .bench, so one that is interrupted goes on where it was. Delete that to start again.
"""

import json
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from swarms import Trace, train
from trainers import SMALL, alone, cpu_node

from fleet import assets

LARGER = "HuggingFaceTB/SmolLM2-360M-Instruct"
SEEDS, EXAMS_AT = (1, 2, 3), (8, 16, 32)
KEPT = Path(".bench")


def run(models: list[str], seed: int, together: bool, steps: int) -> list[Trace]:
    path = KEPT / f"swarm-{assets.digest(assets.code_digest(), repr((models, seed, together, steps)))}.json"
    if not path.exists():
        traces = alone(train, [*map(cpu_node, models)], seed, together, steps, EXAMS_AT)
        path.with_suffix(".new").write_text(json.dumps([*map(asdict, traces)]))
        path.with_suffix(".new").replace(path)
    return [Trace(**one) for one in json.loads(path.read_text())]


def accuracy(traces: list[Trace], step: int) -> float:
    return statistics.fmean(trace.accuracy[str(step)] for trace in traces)


def reward(traces: list[Trace], steps: int) -> float:
    return statistics.fmean(one for trace in traces for one in trace.rewards[:steps])


def show(name: str, traces: list[Trace], exams_at: tuple[int, ...] = EXAMS_AT) -> None:
    for step in exams_at:
        seconds = statistics.fmean(sum(trace.seconds[:step]) for trace in traces)
        print(
            name, f"step={step} {seconds=:.0f} accuracy={accuracy(traces, step):.3f} reward={reward(traces, step):.3f}"
        )


def main() -> None:
    KEPT.mkdir(exist_ok=True)
    last, half = EXAMS_AT[-1], EXAMS_AT[-2]
    runs = [([SMALL] * 4, seed, together, last) for seed in SEEDS for together in (True, False)]
    runs += [([LARGER, LARGER, SMALL, SMALL], 1, True, half), ([LARGER, LARGER], 1, False, half)]
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        *by_seed, mixed, larger_alone = threads.map(lambda one: run(*one), runs)
    for (_, seed, together, _), traces in zip(runs, by_seed, strict=False):
        show(f"{seed=} {together=}", traces)
    swarm, lone = ([trace for traces in by_seed[first::2] for trace in traces] for first in (0, 1))
    show("together", swarm), show("alone", lone)
    for name, (ours, theirs) in {"360M": (mixed[:2], larger_alone), "135M": (mixed[2:], by_seed[1][2:])}.items():
        show(f"{name} mixed", ours, EXAMS_AT[:-1]), show(f"{name} alone", theirs, EXAMS_AT[:-1])
    reached = next((step for step in EXAMS_AT if accuracy(swarm, step) >= accuracy(lone, last)), None)
    ratios = {
        "sample_efficiency": last / reached if reached else 0,
        "cumulative_reward": round(reward(swarm, last) / reward(lone, last), 2),
    }
    print(json.dumps({"ratios": ratios}))


if __name__ == "__main__":
    main()
