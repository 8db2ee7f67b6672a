"""Real nodes in one process, which take their iterations in turn and then exchange what their pools offer."""

import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import torch
import transformers

sys.path.insert(0, str(Path(__file__).parents[1]))
from fleet_node.contract.identity import Identity
from fleet_node.contract.spec import Members, NodeSpec
from fleet_node.loop import Node
from fleet_node.swarm.pool import Pool
from fleet_node.tasks import reasoning
from tests.rig.peers import talk

GROUPS = 2
_TERMS = reasoning.EasyReasoning._TWO_TERMS


class Hardened(reasoning.EasyReasoning):
    """`reasoning-easy` with more terms and larger numbers."""

    parts: ClassVar = [
        ("chain_sum", _TERMS | {"min_terms": 3, "max_terms": 3}),
        ("chain_sum", _TERMS | {"min_digits": 2, "max_digits": 2}),
        ("basic_arithmetic", _TERMS | {"max_digits": 2, "allow_parentheses": False, "allow_negation": False}),
        ("products", _TERMS | {"max_digits": 2}),
        ("gcd", {"max_value": 50}),
        ("lcm", {"max_value": 15}),
    ]


@dataclass
class Trace:
    """Of one node, by iteration."""

    model: str
    rewards: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    """Of the processor, on one thread, which is the wall time of a node with a core to itself."""
    texts: list[list[str]] = field(default_factory=list)
    accuracy: dict[int, float] = field(default_factory=dict)
    adopted: list[int] = field(default_factory=list)
    """By their problems' ids."""
    refused: dict[str, Any] = field(default_factory=dict)
    peer_id: str = ""


def _start(spec: NodeSpec, name: str, folder: Path, trace: Trace) -> Node:
    spec = spec.but(run=spec.run.but(id=name), size=spec.size.but(groups=GROUPS))
    node = Node(folder, spec, Pool(Identity.generate(), spec.run.task), lambda: False)
    node.progress, trace.peer_id, share = node.progress.but(accuracy=0.0), node.pool.peer_id, node.share
    node.share = lambda groups: (share(groups), trace.texts.append([one.text for g in groups for one in g.rollouts]))
    groups = node.adopter.groups
    node.adopter.groups = lambda *how: (trace.adopted.append(one.problem_id) or one for one in groups(*how))
    return node


def _exam(node: Node) -> float:
    """In large pages, which is quicker."""
    size, node.size = node.size, node.size.but(groups=8)
    accuracy, node.size = node.sit_exam(), size
    return accuracy


def train(
    specs: Sequence[NodeSpec],
    seed: int,
    together: bool,
    steps: int,
    exams_at: Sequence[int],
    intruder: Callable[[Pool, int], None] | None = None,
) -> list[Trace]:
    """An `intruder` publishes what it likes as one more member, at each step."""
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    reasoning.EasyReasoning = Hardened
    traces = [Trace(spec.run.weights.short_name) for spec in specs]
    with tempfile.TemporaryDirectory() as folder:
        nodes = [_start(specs[n], f"seed {seed} node {n}", Path(folder), trace) for n, trace in enumerate(traces)]
    pools = [node.pool for node in nodes] + [Pool(Identity.generate(), specs[0].run.task)] * bool(intruder)
    for pool in pools:
        pool.tell(Members(peer_ids=frozenset(one.peer_id for one in pools)))
    for step in range(1, steps + 1):
        for node, trace in zip(nodes, traces, strict=True):
            began = time.process_time()
            node.iterate()
            trace.seconds.append(time.process_time() - began)
            trace.rewards.append(node.progress.reward)
            trace.refused = node.pool.refusals_by_peer()
            if step in exams_at:
                trace.accuracy[step] = _exam(node)
        if intruder:
            intruder(pools[-1], step)
        for pair in itertools.combinations(pools, 2) if together else ():
            talk(*pair)
        if step in exams_at:
            accuracy = statistics.fmean(trace.accuracy[step] for trace in traces)
            print(f"seed={seed} together={together} step={step} accuracy={accuracy:.3f}", flush=True)
    return traces
