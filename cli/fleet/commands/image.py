"""`fleet image`."""

import functools
from typing import Annotated

import typer

from fleet.commands.options import DEFAULT_NAME, Json, Name, option

app = typer.Typer(help="The container image that holds a node's packages.", no_args_is_help=True)


@app.command()
def build(
    push: Annotated[str | None, option("Push it under this name, for `up --image`.", "REF")] = None,
    base_image: Annotated[str | None, option("What it starts from; the fleet's by default.", "REF")] = None,
    task: Annotated[str | None, option("Add this task's packages; the fleet's by default.", "NAME")] = None,
    torch: Annotated[str, typer.Option(metavar="cu128|cu13", help="cu128 runs on more machines.")] = "cu128",
    name: Name = DEFAULT_NAME,
    json: Json = False,
) -> None:
    """Build the image with this machine's Docker."""
    from fleet import config
    from fleet.ops import image
    from fleet.settings import Settings
    from fleet.store.fleets import Store
    from fleet.views.progress import Progress
    from fleet.views.terminal import print_json, say

    fleet = Store(name).find()
    options = config.from_file() | config.from_flags({"base_image": base_image, "task": task})
    settings = config.apply(options, fleet.settings if fleet else Settings())
    with Progress() as progress:
        reference = image.build(torch, settings, push, functools.partial(progress, "image"))
    print_json({"image": reference}) if json else say(reference)
