"""`status` and `list`. A status is never wider than 80 columns."""

import time
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.live import Live
from rich.text import Text

from fleet import units
from fleet.ops.sharing import Sharing
from fleet.ops.status_types import CopyReport, FleetReport, HostReport, NodeReport, Summary
from fleet.store import elsewhere
from fleet.store.snapshots import WIDTH, Snapshot
from fleet.views.offers import short_name
from fleet.views.terminal import as_json, out, say, table, text
from fleet_node.contract.status import Refusal

_STYLES = {"starting": "cyan", "restarting": "yellow", "no-signal": "yellow", "leaving": "yellow"}
_STYLES |= dict.fromkeys(["training", "finished", "running", "ready"], "green")
_HEADINGS = ["Node", "State", "Model", "Step", "Reward", "Acc.", "GPU", "Peers", "Adopted"]
_MODEL, _TO_THE_LEFT = 2, 3
_BARS = "▁▂▃▄▅▆▇█"
_LEAST_RISE = 0.1
"""So that a flat reward's noise is not drawn as a trend."""
_SHOWN_INCIDENTS = 3
_WAYS = {
    "direct": "Hosts share groups directly, through open ports",
    "bridge": "Hosts share groups through this machine, while it is awake",
}
_SUSPECT: tuple[Refusal, ...] = ("forged", "malformed", "oversized", "replayed", "too-fast", "held-out")
_NOTABLE = 10


def _ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}" if abs(value) < 1000 else f"{value:.0e}"


def sparkline(values: Sequence[float]) -> str:
    low = min(values, default=0)
    rise = max(max(values, default=0) - low, _LEAST_RISE)
    return "".join(_BARS[round((value - low) / rise * (len(_BARS) - 1))] for value in values)


def _load(node: NodeReport) -> str | None:
    if not node.card:
        return None if node.gpu else "CPU"
    use = "-" if node.card.use_ratio is None else f"{node.card.use_ratio:.0%}"
    return use if node.card.celsius is None else f"{use} {node.card.celsius:.0f}°C"


def _cells(node: NodeReport) -> list[Text]:
    model = units.model(node.model)
    reward = f"{sparkline(node.reward_trend)} {_ratio(node.reward)}".strip()
    rest = [model, node.step, reward, _ratio(node.accuracy), _load(node), node.peers, node.groups_adopted]
    return [text(f" {node.name}"), text(node.state, _STYLES.get(node.state, "red")), *map(text, rest)]


def _widths(rows: Sequence[Sequence[Text]], room: int) -> list[int]:
    """The last column gives way first, and then the model's name."""
    widths = [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]
    if sum(widths) + len(widths) - 1 > room:
        widths.pop()
    widths[_MODEL] = max(5, widths[_MODEL] - max(0, sum(widths) + len(widths) - 1 - room))
    return widths


def _line(cells: Sequence[Text], widths: Sequence[int], room: int) -> Text:
    for index, (cell, width) in enumerate(zip(cells, widths, strict=False)):
        cell.truncate(width, overflow="ellipsis")
        cell.align("left" if index < _TO_THE_LEFT else "right", width)
    (line := Text(" ").join(cells[: len(widths)])).truncate(room, overflow="ellipsis")
    return line


def _copy_line(copy: CopyReport) -> Text:
    about = [f"{name} {value:.10g}" for name, value in copy.numbers.items()]
    about += [f"start {copy.starts}"] if (copy.starts or 0) > 1 else []
    about += [f"{units.count(len(copy.kept), 'file')} kept"] if copy.kept else []
    about += [f"port {port}" for port in copy.ports]
    about += [f"it {copy.last_end}"] if copy.last_end and copy.state != "running" else []
    state = text(copy.state, _STYLES.get(copy.state, "red"))
    return Text.assemble(
        text(f" {copy.name} "),
        state,
        text(" the workload" * (copy.state == "running")),
        text("".join(f", {part}" for part in about)),
    )


def _host_line(host: HostReport) -> Text:
    models = [gpu.model for gpu in host.gpus] or list(dict.fromkeys(node.gpu for node in host.nodes if node.gpu))
    cards = [f"{models.count(model)} x {short_name(model)}".removeprefix("1 x ") for model in dict.fromkeys(models)]
    about = [*cards, *([f"{units.usd(host.usd_per_hour)} an hour"] if host.usd_per_hour else [])]
    state = text(host.state, _STYLES.get(host.state, "red"))
    return Text.assemble(text(host.name, "bold"), " is ", state, text("".join(f", {part}" for part in about), "dim"))


def _sharing_lines(sharing: Sharing) -> Iterator[Text]:
    if sharing.way in _WAYS:
        yield text(_WAYS[sharing.way], "dim")
    if sharing.guests:
        yield text(f"Invited: {', '.join(sharing.guests)}", "dim")
    for peer, counts in sharing.refused.items():
        if found := [f"{counts[reason]} {reason}" for reason in _SUSPECT if counts.get(reason, 0) >= _NOTABLE]:
            yield text(f"Refused from {peer}: {', '.join(found)}", "dim")


def _lines(report: FleetReport, with_problems: bool, room: int) -> Iterator[Text]:
    money = f", {units.usd(report.usd_per_hour)} an hour" if report.usd_per_hour else ""
    money += f", {units.usd(report.usd_spent)} spent" if report.usd_spent else ""
    ending = f", ends in {units.duration(report.ends_at - time.time())}" if report.ends_at else ""
    yield text(f"Fleet {report.name} is {report.state}{money}{ending}", "bold")
    headings = [text(f" {name}" if name == "Node" else name, "dim") for name in _HEADINGS]
    cells = {node.name: _cells(node) for host in report.hosts for node in host.nodes}
    widths = _widths([headings, *cells.values()], room)
    if cells:
        yield _line(headings, widths, room)
    for host in report.hosts:
        yield _host_line(host)
        yield from (_line(cells[node.name], widths, room) for node in host.nodes)
        yield from map(_copy_line, host.workloads)
    yield from _sharing_lines(report.sharing)
    for node in (node for host in report.hosts for node in host.nodes if node.role not in (None, "solver")):
        kept = f": {node.proposals_kept} of {node.proposals} problems kept, at difficulty {_ratio(node.difficulty)}"
        yield text(f"{node.name} also {f'proposes{kept}' if node.role == 'proposer' else 'evaluates'}", "dim")
    for node in (node for host in report.hosts for node in host.nodes):
        if node.alone:
            yield text(f"{node.name} trains alone: {node.alone}", "yellow")
        if size := node.stepped_down_to:
            yield text(f"{node.name} ran out of memory, and now takes {units.count(size.groups, 'group')}", "yellow")
    for host in report.hosts if with_problems else []:
        problems = [(host.name, host.problem), *((node.name, node.error) for node in host.nodes)]
        problems += [(copy.name, copy.error) for copy in host.workloads]
        yield from (text(f"{name}: {problem}", "red") for name, problem in problems if problem)
    for warning in report.warnings:
        yield text(warning, "bold red" if "WATCHER IS NOT RUNNING" in warning else "yellow")
    for incident in [one for one in report.incidents if one.text not in report.warnings][-_SHOWN_INCIDENTS:]:
        yield text(f"{units.duration(time.time() - incident.at)} ago: {incident.text}", "dim")
    if report.metrics_url:
        yield text(f"Metrics: {report.metrics_url}", "dim")


def picture(report: FleetReport, with_problems: bool = True, on: Console = out) -> Text:
    room = min(WIDTH, on.width)
    whole = _lines(report, with_problems, room)
    lines = [part for line in whole for part in (line.wrap(on, room) if line.cell_len > room else [line])]
    for line in lines:
        line.rstrip()
    return Text("\n").join(lines)


def snapshot(report: FleetReport) -> Snapshot:
    drawn = picture(report, on=(console := Console(width=WIDTH)))
    pieces = (part.style.render(part.text) if part.style else part.text for part in drawn.render(console))
    return Snapshot(as_json(report), drawn.plain, "".join(pieces))


def show_each(reports: Iterable[FleetReport], in_place: bool) -> None:
    if not (in_place and out.is_terminal):
        for report in reports:
            out.print(picture(report))
        return
    with Live(console=out, auto_refresh=False) as live:
        for report in reports:
            live.update(picture(report), refresh=True)


def show_list(fleets: Sequence[Summary]) -> None:
    rows = [(f.name, f.state, f.hosts, f.nodes, units.usd(f.usd_per_hour), units.usd(f.usd_spent)) for f in fleets]
    if rows:
        out.print(table(["Fleet", "State", ">Hosts", ">Nodes", ">An hour", ">Spent"], rows))
    if not rows or elsewhere.known():
        here = "These are on this machine" if rows else "There is no fleet yet; `fleet up` starts one"
        say(f"{here}{elsewhere.hint()}.")
