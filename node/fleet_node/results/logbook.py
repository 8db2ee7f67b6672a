"""Logs nodes to Weights & Biases: one run there for each of fleet's, under the same id."""

import wandb

from fleet_node.contract.catalogue import title_of
from fleet_node.contract.jobs import Logbook
from fleet_node.contract.metrics import SERIES
from fleet_node.results import jobs

# All else that the client would gather is of this machine, and not of the node.
_ONLY_METRICS = {"x_disable_stats": True, "x_disable_meta": True, "disable_git": True, "disable_code": True}
_runs: dict[str, wandb.Run] = {}


def log(entry: Logbook, say: jobs.Say) -> str:
    run = entry.run
    if run.id not in _runs:
        _runs[run.id] = wandb.init(
            project=entry.project,
            id=run.id,
            name=f"{entry.fleet}/{entry.node}",
            group=entry.fleet,
            config={"model": run.weights.public_name, "task": title_of(run.task), **run.lora.model_dump()},
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(console="off", silent=True, **_ONLY_METRICS),
        )
        _runs[run.id].define_metric("*", step_metric="steps")  # W&B's own step cannot go back, and a resumed run's can
    values = {name.removesuffix("_total"): read(entry.status) for name, _, read in SERIES if "timestamp" not in name}
    _runs[run.id].log({name: value for name, value in values.items() if value is not None} | entry.gauges)
    return ""


if __name__ == "__main__":
    jobs.serve(Logbook, log)
    for one in _runs.values():
        one.finish()
