"""`fleet task`."""

import functools
from pathlib import Path
from typing import Annotated

import typer

from fleet.commands import completing
from fleet.commands.options import DEFAULT_NAME, Json, Name, argument

app = typer.Typer(help="What nodes can be trained on.", no_args_is_help=True)


@app.command("list")
def list_tasks(name: Name = DEFAULT_NAME, json: Json = False) -> None:
    """List what --task takes."""
    from fleet.views import tasks
    from fleet.views.terminal import print_json

    print_json(tasks.as_json()) if json else tasks.show_list()


@app.command()
def score(
    task: Annotated[str, argument("As for `up --task`.", "TASK", completing.tasks)],
    file: Annotated[Path, typer.Argument(help="Rows of the task's data set, each with a `completion`.")],
    name: Name = DEFAULT_NAME,
    json: Json = False,
) -> None:
    """Score completions as a node would, without a model."""
    from fleet.ops import tasks
    from fleet.store.fleets import Store
    from fleet.views.progress import Progress
    from fleet.views.tasks import show_scores
    from fleet.views.terminal import print_json

    with Progress() as progress:
        scores = tasks.score(Store(name), task, file, functools.partial(progress, "task"))
    print_json(scores) if json else show_scores(scores)
