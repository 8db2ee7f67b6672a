"""What is worth telling the user, and after how long. The Prometheus rules are built from the same figures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fleet import units
from fleet.model import Fleet, Host, Node, Observation
from fleet.plan import diagnosis
from fleet.readings import Vitals

HOLD_SECONDS = {
    "stalled": 300,
    "lost": 300,
    "loop": 0,
    "isolated": 600,
    "heat": 300,
    "disk": 60,
    "gpu": 60,
    "budget": 0,
}
LOOP_RESTARTS, LOOP_SECONDS = 3, 15 * 60
BUDGET_SHARE = 0.8


@dataclass(frozen=True)
class Alert:
    kind: str
    subject: str
    text: str


def of_fleet(fleet: Fleet, usd_spent: float) -> Iterator[Alert]:
    if (budget := fleet.settings.budget) and usd_spent >= BUDGET_SHARE * budget:
        yield Alert("budget", f"fleet {fleet.name}", f"{units.usd(usd_spent)} of its {units.usd(budget)} is spent")


def of_host(
    fleet: Fleet, host: Host, nodes: Sequence[Node], seen: Observation, vitals: Vitals | None, others: int
) -> Iterator[Alert]:
    """`others` is how many nodes each of these could hear."""
    if seen.error and host.provider not in fleet.provider_problems:
        yield Alert("lost", host.name, seen.error)
    for kind, fault in diagnosis.vital_faults(vitals, diagnosis.uses_cards(nodes)).items():
        yield Alert(kind, host.name, fault)
    for node, status in ((node, seen.of(node)) for node in nodes if not seen.error):
        if (state := seen.state(host, node)) in ("stalled", "failed", "down"):
            cause = f": {diagnosis.with_remedy(status.error)}" if status and status.error else ""
            yield Alert("stalled", node.name, f"it is {state}{cause}")
        elif status and state in ("training", "no-signal") and others and not status.peers:
            yield Alert("isolated", node.name, diagnosis.isolation(status.swarm_port))
