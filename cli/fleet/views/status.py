"""`status` and `list`."""

import time
from collections.abc import Sequence

from fleet import units
from fleet.ops.status import FleetReport, HostReport, NodeReport, Summary
from fleet.views.terminal import out, say, table, text

_STYLES = {"training": "green", "finished": "green", "starting": "cyan", "no-signal": "yellow", "leaving": "yellow"}
_HEADINGS = ["Host", "Node", "State", "Model", ">Step", ">Reward", ">Acc.", ">Peers", ">Adopted"]


def _ratio(value: float | None) -> str | None:
    return None if value is None else f"{value:.2f}"


def _row(host: HostReport, node: NodeReport | None) -> list[object]:
    state = node.state if node and host.state not in ("unreachable", "leaving") else host.state
    row: list[object] = [host.name, node and node.name, text(state, _STYLES.get(state, "red"))]
    if node:
        model = node.model.rpartition("/")[2].removesuffix("-Instruct")
        row += [model, node.step, _ratio(node.reward), _ratio(node.accuracy), node.peers, node.groups_adopted]
    return row


def show(report: FleetReport, with_problems: bool = True) -> None:
    money = f", {units.usd(report.usd_per_hour)} an hour" if report.usd_per_hour else ""
    money += f", {units.usd(report.usd_spent)} spent" if report.usd_spent else ""
    ending = f", ends in {units.duration(report.ends_at - time.time())}" if report.ends_at else ""
    say(f"Fleet {report.name} is {report.state}{money}{ending}", "bold")
    if report.hosts:
        rows = [_row(host, node) for host in report.hosts for node in host.nodes]
        out.print(table(_HEADINGS, rows + [_row(host, None) for host in report.hosts if not host.nodes]))
    for host in report.hosts if with_problems else []:
        for name, problem in [(host.name, host.problem), *((node.name, node.error) for node in host.nodes)]:
            if problem:
                say(f"{name}: {problem}", "red")
    for warning in report.warnings:
        say(warning, "bold red" if "WATCHER IS NOT RUNNING" in warning else "yellow")
    if report.metrics_url:
        say(f"Metrics: {report.metrics_url}", "dim")


def show_list(fleets: Sequence[Summary]) -> None:
    if not fleets:
        say("There is no fleet yet; `fleet up` starts one.")
        return
    rows = [(f.name, f.state, f.hosts, f.nodes, units.usd(f.usd_per_hour), units.usd(f.usd_spent)) for f in fleets]
    out.print(table(["Fleet", "State", ">Hosts", ">Nodes", ">An hour", ">Spent"], rows))
