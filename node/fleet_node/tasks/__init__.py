"""Tasks: where problems come from and how answers are scored."""

import pkgutil

from fleet_node.contract.catalogue import TASKS
from fleet_node.tasks.task import Task


def load_task(name: str) -> Task:
    task: Task = pkgutil.resolve_name(TASKS[name].factory)()
    return task
