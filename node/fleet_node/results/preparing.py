"""Checks a task on the user's machine, before anything is rented, and lists its problems for the nodes."""

import itertools
import json
from pathlib import Path

from fleet_node.contract.catalogue import PROBLEMS, SCRIPT, TaskName
from fleet_node.contract.jobs import Preparation, Prepared
from fleet_node.results import jobs
from fleet_node.tasks import make_task
from fleet_node.tasks.listed import ListedTask
from fleet_node.tasks.rows import MOST_BYTES
from fleet_node.tasks.task import BadTask, Task

_TRIED_PROBLEMS = 3
_TRIED_ANSWERS = ["", "I do not know.", "The answer is 42."]


def _write_problems(name: TaskName, folder: Path) -> Prepared:
    task = make_task(name, None, Path(name.source)) if name.kind == "script" else make_task(name)
    assert isinstance(task, ListedTask)
    listed, dropped = task.gather(task.rows_of(name.sources))
    with (folder / PROBLEMS).open("w") as file:
        file.writelines(json.dumps(one) + "\n" for one in listed)
        if file.tell() > 2 * MOST_BYTES:
            raise BadTask("its problems take more than the limit of 512 MiB")
    if name.kind == "script":
        (folder / SCRIPT).write_bytes(Path(name.source).read_bytes())
    return Prepared(problems=len(listed), held_out=sum(one["in_exam"] for one in listed), dropped=dropped)


def _try_out(task: Task) -> None:
    if not (problems := list(itertools.islice(task.held_out(), _TRIED_PROBLEMS))):
        raise BadTask("it has no problem to hold out")
    for problem in problems:
        task.score(problem, _TRIED_ANSWERS)


def prepare(job: Preparation, say: jobs.Say) -> str:
    """With a digest, a script is tried as a host would run it: from its folder alone."""
    name, prepared = TaskName.parse(job.task), Prepared()
    if name.digest:
        _try_out(make_task(name, job.folder))
    elif name.is_served:
        _try_out(make_task(name, name.source))
    else:
        prepared = _write_problems(name, job.folder)
    return prepared.model_dump_json()


if __name__ == "__main__":
    jobs.serve(Preparation, prepare, BadTask)
