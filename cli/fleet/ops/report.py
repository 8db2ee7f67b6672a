"""What `fleet report` tells of: each node's newest run, the bill over time, and the incidents."""

import time
from collections import defaultdict
from dataclasses import dataclass

from fleet.model import Node
from fleet.ops import history, logs, status
from fleet.ops.status_types import FleetReport
from fleet.ops.survey import survey
from fleet.plan import spending
from fleet.readings import Curve, Incident
from fleet.store.fleets import Store
from fleet_node.contract.spec import Run

_LOG_LINES = 15


@dataclass(frozen=True)
class Story:
    node: Node
    run: Run
    curve: Curve | None
    state: str
    error: str | None
    log: list[str]


@dataclass(frozen=True)
class Account:
    at: float
    fleet: FleetReport
    stories: list[Story]
    usd_over_time: list[tuple[float, float]]
    incidents: list[Incident]


def gather(store: Store) -> Account:
    fleet, now, since = status.status(store), time.time(), store.fleet().started_at
    for one in survey(store):
        history.record(store, one.nodes, one.seen)
    live = {node.name: node for host in fleet.hosts for node in host.nodes}
    nodes = [node for node in store.nodes.all() if node.runs]
    lines = defaultdict(list)
    answering = [node for node in nodes if node.name not in live or live[node.name].state != "unknown"]
    for line in logs.read_logs(store, answering, _LOG_LINES, follow=False):
        lines[line.node].append(line.text)
    stories = []
    for node in nodes:
        run, report = node.runs[-1].run, live.get(node.name)
        state, error = (report.state, report.error) if report else ("stopped", None)
        stories.append(Story(node, run, store.curves.get(run.id), state, error, lines[node.name][-_LOG_LINES:]))
    return Account(now, fleet, stories, spending.over_time(store.rentals_since(since), now), store.incidents.all())
