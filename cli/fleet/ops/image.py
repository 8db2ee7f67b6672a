"""`fleet image build`: the image that the docker runtime builds on a host, built here for use with --image."""

from collections.abc import Callable

from fleet.errors import BadInput, HostError
from fleet.hosts import engine
from fleet.plan.hardware import ALL_BUILDS
from fleet.settings import unknown


def build(torch: str, base_image: str, push: str | None, say: Callable[[str], None]) -> str:
    if torch not in ALL_BUILDS:
        raise BadInput(f"--torch {torch!r}: {unknown(torch, ALL_BUILDS)}")
    try:
        client = engine.local_engine()
    except HostError as error:
        raise HostError(f"no Docker engine answers on this machine; install or start one ({error})") from error
    with client:
        tag = engine.build_image(client, torch, base_image, say)
        if push:
            engine.push_image(client, tag, push, say)
    return push or tag
