"""`fleet image build`: the image that the docker runtime builds on a host, built here for use with --image."""

from collections.abc import Callable

from fleet.errors import BadInput, HostError, unknown
from fleet.hosts import engine
from fleet.model import Software
from fleet.plan.hardware import ALL_BUILDS
from fleet.settings import Settings
from fleet_node.contract.catalogue import entry_of


def build(torch: str, settings: Settings, push: str | None, say: Callable[[str], None]) -> str:
    if torch not in ALL_BUILDS:
        raise BadInput(f"--torch {torch!r}: {unknown(torch, ALL_BUILDS)}")
    try:
        client = engine.local_engine()
    except HostError as error:
        raise HostError(f"no Docker engine answers on this machine; install or start one ({error})") from error
    with client:
        locks = entry_of(settings.task).locks if settings.task else ()
        software = Software(runtime="docker", build=torch, extra_locks=locks, base_image=settings.base_image)
        tag = engine.build_image(client, software, say)
        if push:
            engine.push_image(client, tag, push, say)
    return push or tag
