"""The report: one HTML page that loads nothing and runs nothing."""

import time
from pathlib import Path

import jinja2

from fleet import units
from fleet.ops.report import Account
from fleet.outside import printable
from fleet.views import chart
from fleet_node.contract.catalogue import title_of

_COLOURS = ["#2a78d6", "#e8710a", "#1a9e6e", "#c2479b", "#7b61d6", "#b08900", "#0e9bb5", "#d6453d"]


def _charts(account: Account) -> list[chart.Chart]:
    curves = {story.node.name: story.curve.points for story in account.stories if story.curve}
    rewards = {name: [(p.step, p.reward) for p in points if p.reward is not None] for name, points in curves.items()}
    marks = {name: [(p.step, p.accuracy) for p in points if p.accuracy is not None] for name, points in curves.items()}
    spent = account.usd_over_time
    unit, seconds = ("hour", 3600) if spent and spent[-1][0] - spent[0][0] > 2 * 3600 else ("minute", 60)
    bill = {"all rentals": [((at - spent[0][0]) / seconds, usd) for at, usd in spent]}
    return [
        chart.draw("Reward, by step", rewards, lambda reward: f"{reward:g}", 1),
        chart.draw("Held-out accuracy, by step", marks, lambda share: f"{share * 100:g}%", 1),
        chart.draw(f"Cost so far, by {unit}", bill, lambda usd: f"${usd:g}", 0.1),
    ]


def _as_text(value: object) -> str:
    return "-" if value is None else printable(value)


def render(account: Account) -> str:
    pages = jinja2.Environment(autoescape=True, finalize=_as_text, undefined=jinja2.StrictUndefined, trim_blocks=True)
    pages.filters |= {
        "task": title_of,
        "usd": units.usd,
        "clock": lambda at: time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at)),
        "percent": units.percent,
        "ratio": lambda value: None if value is None else f"{value:.2f}",
    }
    colours = {story.node.name: _COLOURS[index % len(_COLOURS)] for index, story in enumerate(account.stories)}
    return pages.from_string(Path(__file__).with_name("report.html").read_text()).render(
        account=account,
        fleet=account.fleet,
        charts=_charts(account),
        colours=colours,
        box=chart,
        zone=time.strftime("%Z"),
    )
