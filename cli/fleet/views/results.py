"""`runs`, `pull` and `eval`."""

from collections.abc import Sequence

from fleet import units
from fleet.ops.results.judge import Leaderboard, Standing
from fleet.ops.results.runs import RunReport
from fleet.views.terminal import out, say, table


def show_runs(runs: Sequence[RunReport]) -> None:
    if not runs:
        say("There is no run yet; `fleet up` starts one.")
        return
    rows = [
        (
            r.id[:6],
            r.node,
            r.state,
            r.task,
            units.model(r.model),
            r.step,
            *map(units.percent, (r.accuracy, r.best_accuracy)),
            units.usd_if_known(r.usd_spent),
        )
        for r in runs
    ]
    out.print(table(["Run", "Node", "State", "Task", "Model", ">Step", ">Acc.", ">Best", ">Cost"], rows))


def _row(one: Standing) -> list[object]:
    gain = None if one.gain is None else f"{one.gain * 100:+.0f}{', within noise' if one.within_noise else ''}"
    interval = "{:.0f}-{:.0f}".format(*(100 * end for end in one.interval))
    name = f"{one.node} {one.run[:6]}" if one.run else "untrained"
    return [
        name,
        units.model(one.model),
        one.step,
        units.percent(one.accuracy),
        interval,
        gain,
        units.usd_if_known(one.usd_spent),
    ]


def show_leaderboard(board: Leaderboard) -> None:
    for task in dict.fromkeys(one.task for one in board.standings):
        standings = [one for one in board.standings if one.task == task]
        say(f"{task}: {standings[0].problems} held-out problems, answered greedily", "bold")
        out.print(table(["Run", "Model", ">Step", ">Acc.", ">95%", "Gain", ">Cost"], map(_row, standings)))
