"""Tasks: where problems come from and how answers are scored."""

import os
import pkgutil
from pathlib import Path

from fleet_node.contract.catalogue import TASKS_VARIABLE, TaskName
from fleet_node.sandbox.keeper import require_isolation
from fleet_node.tasks.task import Task


def make_task(name: TaskName, *arguments: object) -> Task:
    task: Task = pkgutil.resolve_name(f"fleet_node.tasks.{name.entry.factory}")(*arguments)
    return task


def load_task(text: str) -> Task:
    """Ready to score. A name without a digest has no list of problems."""
    name = TaskName.parse(text)
    if name.entry.runs_code:
        require_isolation()
    if name.digest:
        return make_task(name, Path(os.environ[TASKS_VARIABLE], name.digest))
    if name.kind == "script":
        return make_task(name, None, Path(name.source))
    return make_task(name, name.source) if name.is_served else make_task(name)
