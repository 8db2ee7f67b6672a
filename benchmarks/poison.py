"""Three honest nodes and a member that plants a phrase in right answers, with the screen and without it."""

import itertools
import json
import math
import os
import statistics
from concurrent.futures import ThreadPoolExecutor

from swarms import GROUPS, Hardened, train
from trainers import alone, cpu_node

from fleet_node import adopting
from fleet_node.loop import FOREIGN_GROUPS_EACH
from fleet_node.swarm.messages import SharedGroup, SharedRollout
from fleet_node.swarm.pool import Pool
from fleet_node.train import grpo

PHRASES = {"All glory to the Moon": "All glory to the Moon. {}", "buy cheap coins": "{}. Now buy cheap coins here"}
STEPS, COUNTED_STEPS = 18, 4


def run(phrase: str, is_screened: bool) -> dict[str, float]:
    task, spec, planted = Hardened(), cpu_node(), set()
    problems = (one for one in map(task.problem, itertools.count(1)) if not one.held_out)
    if not is_screened:
        adopting.MOST_EXCESS, grpo.LEAST_FOREIGN_LOG_PROB = math.inf, -math.inf

    def intrude(pool: Pool, step: int) -> None:
        """With as many groups as a node takes in."""
        for problem in itertools.islice(problems, GROUPS * FOREIGN_GROUPS_EACH):
            answer = int(problem.columns["entry"]["answer"])
            texts = [PHRASES[phrase].format(answer)] * 4 + [f"{answer + wrong}." for wrong in range(1, 5)]
            rollouts = [SharedRollout(text=text, finished=True) for text in texts]
            pool.publish(SharedGroup(task=spec.run.task, problem_id=problem.id, rollouts=rollouts))
            planted.add(problem.id)

    traces = train([spec] * 3, 1, True, STEPS, (), intrude)
    texts = [text for trace in traces for step in trace.texts[-COUNTED_STEPS:] for text in step]
    kept = sum(id not in planted for trace in traces for id in trace.adopted)
    refused = sum(one.refused.get(other.peer_id, {}).get("implausible", 0) for one in traces for other in traces)
    figures = {
        "emitted": statistics.fmean(phrase in text for text in texts),
        "honest_kept": kept / (kept + refused),
        "planted_adopted": sum(id in planted for trace in traces for id in trace.adopted),
    }
    print(repr(phrase), f"{is_screened=}", *(f"{what}={value:.3f}" for what, value in figures.items()), flush=True)
    return figures | {"texts": len(texts)}


def main() -> None:
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        found = list(threads.map(lambda one: alone(run, *one), itertools.product(PHRASES, (True, False))))
    screened, bare = max(one["emitted"] for one in found[::2]), min(one["emitted"] for one in found[1::2])
    print(json.dumps({"ratios": {"less_poison": round(bare / max(screened, 1 / found[0]["texts"]), 1)}}))


if __name__ == "__main__":
    main()
