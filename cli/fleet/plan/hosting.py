"""What one host is to run, and what it needs first."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleet import assets
from fleet.errors import HostError
from fleet.model import Card, Facts, Host, Node, Slot, Software
from fleet.plan import hardware
from fleet.plan.placing import Assignment, Job
from fleet_node.contract.catalogue import entry_of

_NO_ISOLATION = (
    "this task runs code that a model wrote, and the host offers no Landlock to isolate it: "
    "that takes Linux 5.13 or later, and a container that may call it"
)


@dataclass(frozen=True)
class HostPlan:
    job: Job
    slots: list[Slot]
    model_disk_mib: int
    software: Software
    environment: str | None
    """The folder of an environment that already has the packages."""
    changes: dict[str, str]

    def assign(self, here: Sequence[Node], idle: Sequence[Node]) -> list[Assignment]:
        return self.job.assign(self.slots, here, idle, self.model_disk_mib)


def plan_host(host: Host, facts: Facts, job: Job, here: Sequence[Node]) -> HostPlan:
    """Raises HostError if the host cannot do its part."""
    cards = _cards(host, facts, job, here)
    slots = job.slots(cards, host.share.cpu_nodes if host.share else 0, facts.ram_mib)
    slots = [slot.but(cpu_has_bf16=facts.cpu_has_bf16) for slot in slots]
    on_gpu = any(slot.on_gpu for slot in slots)
    tasks = [entry_of(job.task(slot)) for slot in slots]
    if facts.lacks_landlock and any(task.runs_code for task in tasks):
        raise HostError(_NO_ISOLATION)
    locks = tuple(sorted({lock for task in tasks for lock in task.locks} | {*["4bit"] * on_gpu}))
    builds = hardware.torch_builds(facts.driver_major, cards) or hardware.ALL_BUILDS
    installed = {build: folder for build in builds if (folder := _environment(facts, build, locks))}
    software = Software(
        runtime=hardware.choose_runtime(host, facts, job.settings, on_gpu),
        build=next(iter(installed), builds[0]),
        extra_locks=locks,
        on_gpu=on_gpu,
        image=job.settings.image,
        base_image=job.settings.base_image,
    )
    environment = installed.get(software.build)
    disk_mib = facts.disk_free_mib - (0 if environment else hardware.PACKAGES_MIB)
    changes = hardware.system_changes(facts, software, has_packages=environment is not None)
    return HostPlan(job, slots, disk_mib, software, environment, changes)


def _cards(host: Host, facts: Facts, job: Job, here: Sequence[Node]) -> list[Card]:
    usable, faults = job.on(host).usable_cards(facts, here)
    cards = [card for card in usable if host.share is None or card.uuid in host.share.cards]
    if len(cards) < host.gpus:
        raise HostError(facts.gpu_error or "; ".join(faults) or f"it shows {len(cards)} of its {host.gpus} GPUs")
    return cards


def _environment(facts: Facts, build: str, locks: Sequence[str]) -> str | None:
    folders = [f"{root}/envs/{assets.environment_name(build)}" for root in ("/opt/fleet", facts.root)]
    whole = (f for f in folders if all(f"{f}/installed/{lock}" in facts.present for lock in (build, *locks)))
    return next(whole, None)
