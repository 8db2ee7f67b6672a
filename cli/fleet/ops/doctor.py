"""`fleet doctor`: what each host has, and what would keep it from training."""

import time

from fleet import config, units
from fleet.errors import FleetError, HostError
from fleet.model import Facts, Fleet, Host, Share
from fleet.ops.proposal import examine, owned_hosts
from fleet.plan.hosting import plan_host
from fleet.plan.placing import Job
from fleet.store.fleets import Store
from fleet_node.contract.value import Value

_LOW_DISK_MIB = 2048


class GpuFinding(Value):
    model: str
    vram_total_mib: int | None
    vram_free_mib: int | None


class HostFinding(Value):
    name: str
    examined: bool
    system: str | None = None
    cores: int | None = None
    ram_mib: int | None = None
    disk_free_mib: int | None = None
    gpus: list[GpuFinding] = []
    problems: list[str]


def doctor(store: Store, options: config.Options) -> list[HostFinding]:
    """The hosts in `options`, or else the fleet's, or else this machine."""
    fleet = store.find() or Fleet(name=store.name, id="")
    settings = config.apply(options, fleet.settings)
    hosts = owned_hosts(settings.but(provider=())) if "host" in options else store.hosts.all()
    hosts = hosts or owned_hosts(settings) or [Host(name="local", provider="local")]
    job = Job(settings, fleet.base)
    return [_finding(store, job, *pair) for pair in zip(hosts, examine(store, hosts), strict=True)]


def _finding(store: Store, job: Job, host: Host, facts: Facts | FleetError) -> HostFinding:
    if isinstance(facts, FleetError):
        return HostFinding(name=host.name, examined=False, problems=[str(facts)])
    here, seen = store.nodes_on(host.name), store.seen_on(host.name)
    usable, faults = job.on(host).usable_cards(facts, here)
    problems = [host.problem, facts.gpu_error, *faults]
    try:
        share = host.share or Share(cards=tuple(card.uuid for card in usable), cpu_nodes=0 if usable else 1)
        plan_host(host if host.rental else host.but(share=share), facts, job, here).assign(here, [])
    except HostError as error:
        problems.append(str(error))
    if facts.disk_free_mib < _LOW_DISK_MIB:
        problems.append(f"only {units.gib(facts.disk_free_mib)} of disk is free, and checkpoints need room; free some")
    for node in here if time.time() - seen.at < 60 else []:
        if (status := seen.of(node)) and (health := seen.health(node)) not in ("starting", "training", "finished"):
            problems.append(f"{node.name} is {health}: {status.error or f'see `fleet logs {node.name}`'}")
    return HostFinding(
        name=host.name,
        examined=True,
        **facts.model_dump(include={"system", "cores", "ram_mib", "disk_free_mib"}),
        gpus=[GpuFinding(model=c.model, vram_total_mib=c.total_mib, vram_free_mib=c.free_mib) for c in facts.cards],
        problems=list(dict.fromkeys(filter(None, problems))),
    )
