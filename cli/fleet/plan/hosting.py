"""What one host is to run, and what it needs first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fleet import assets
from fleet.errors import HostError, JobFailed
from fleet.model import Card, Facts, Host, Node, RuntimeName, Slot, Software
from fleet.plan import copies, hardware
from fleet.plan.copies import Berth
from fleet.plan.placing import Assignment, Job
from fleet_node.contract.catalogue import entry_of

Purpose = Literal["nodes", "workload"]
_NO_ISOLATION = (
    "this task runs code that a model wrote, and the host offers no Landlock to isolate it: "
    "that takes Linux 5.13 or later, and a container that may call it"
)


@dataclass(frozen=True)
class HostPlan:
    job: Job
    slots: list[Slot]
    copy_slots: list[Slot]
    model_disk_mib: int
    runtime: RuntimeName
    software: dict[Purpose, Software]
    environments: dict[Purpose, str]
    """The folders of those that are there already."""
    changes: dict[str, str]

    def assign(self, here: Sequence[Node], idle: Sequence[Node]) -> list[Assignment]:
        taken = [berth.node for berth in self.berths(here, idle)]
        here, idle = ([node for node in some if node not in taken] for some in (here, idle))
        return self.job.assign(self.slots, here, idle, self.model_disk_mib)

    def berths(self, here: Sequence[Node], idle: Sequence[Node]) -> list[Berth]:
        return copies.assign(self.job.settings, self.copy_slots, here, idle)


def plan_host(host: Host, facts: Facts, job: Job, here: Sequence[Node]) -> HostPlan:
    """Raises HostError if the host cannot do its part."""
    cards, cpu_nodes = _cards(host, facts, job, here), host.share.cpu_nodes if host.share else 0
    slots = [
        slot.but(cpu_has_bf16=facts.cpu_has_bf16) for slot in job.slots(cards, cpu_nodes, facts.ram_mib, facts.cores)
    ]
    copy_slots = copies.slots(job.settings, cards, cpu_nodes)
    on_gpu = any(slot.on_gpu for slot in slots + copy_slots)
    runtime = hardware.choose_runtime(host, facts, job.settings, on_gpu)
    software: dict[Purpose, Software] = {}
    if job.settings.trains:
        software["nodes"] = _for_nodes(facts, job, cards, slots, runtime)
    if job.settings.workload:
        software["workload"] = _for_workload(host, job, copy_slots, runtime)
    found = {purpose: _environment(facts, one.build, one.extra_locks) for purpose, one in software.items()}
    changes: dict[str, str] = {}
    for purpose, one in software.items():
        changes |= hardware.system_changes(facts, one, has_packages=found[purpose] is not None)
    disk_mib = facts.disk_free_mib - (0 if found.get("nodes") else hardware.PACKAGES_MIB)
    environments = {purpose: folder for purpose, folder in found.items() if folder}
    return HostPlan(job, slots, copy_slots, disk_mib, runtime, software, environments, changes)


def _for_nodes(facts: Facts, job: Job, cards: Sequence[Card], slots: Sequence[Slot], runtime: RuntimeName) -> Software:
    tasks, on_gpu = [entry_of(job.task(slot)) for slot in slots], any(slot.on_gpu for slot in slots)
    if facts.lacks_landlock and any(task.runs_code for task in tasks):
        raise HostError(_NO_ISOLATION)
    locks = tuple(sorted({lock for task in tasks for lock in task.locks} | {*["4bit"] * on_gpu}))
    builds = hardware.torch_builds(facts.driver_major, cards) or hardware.ALL_BUILDS
    return Software(
        runtime=runtime,
        build=next((build for build in builds if _environment(facts, build, locks)), builds[0]),
        extra_locks=locks,
        on_gpu=on_gpu,
        image=job.settings.image,
        base_image=job.settings.base_image,
    )


def _for_workload(host: Host, job: Job, slots: Sequence[Slot], runtime: RuntimeName) -> Software:
    settings, image = job.settings, job.settings.workload_image
    assert settings.workload
    if image and runtime == "process" and not host.rental:
        raise HostError(f"the image {image} needs --runtime docker, on a host given by --host, or a rental")
    if settings.workload.vram and settings.device != "cpu" and not all(slot.card for slot in slots):
        raise HostError("the workload needs VRAM, and this host has no GPU; --device cpu runs it without one")
    if len(slots) > 1 and (shared := settings.workload.outside_paths):
        raise JobFailed(f"its {len(slots)} copies would share {shared[0]}; use a path in the working folder")
    return Software(
        runtime=runtime,
        build=assets.WORKLOAD,
        on_gpu=any(slot.on_gpu for slot in slots),
        base_image=image or settings.base_image,
        apt=settings.workload.apt,
    )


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
