"""Installs conda-forge's build of llama.cpp. PyPI has none from its makers that needs no compiler."""

import asyncio

import rattler

from fleet_node.contract.jobs import Installation
from fleet_node.results import jobs

PACKAGE = "llama.cpp ==9222 cpu*"


async def _install(job: Installation) -> None:
    records = await rattler.solve(["conda-forge"], [PACKAGE], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=job.folder, show_progress=False)


if __name__ == "__main__":
    jobs.serve(Installation, lambda job, _: asyncio.run(_install(job)) or "")
