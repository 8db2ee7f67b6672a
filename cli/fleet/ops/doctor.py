"""`fleet doctor`: what each host has, and what would keep it from training."""

import functools

from fleet import config
from fleet.errors import FleetError, HostError
from fleet.hosts import probe
from fleet.model import Fleet, Host, Share
from fleet.ops.machine import Machine
from fleet.ops.parallel import on_each
from fleet.ops.proposal import owned_hosts
from fleet.ops.survey import survey
from fleet.plan import diagnosis
from fleet.plan.hosting import plan_host
from fleet.plan.placing import Job
from fleet.store.fleets import Store
from fleet_node.contract.value import Value

_EXAMINE_SECONDS = 180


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
    job = Job.of(fleet.but(settings=settings))
    peers = {one.host.name: one.possible_peers for one in survey(store)}
    findings = on_each(hosts, functools.partial(_examine, store, job, peers), _EXAMINE_SECONDS)
    return [
        HostFinding(name=host.name, examined=False, problems=[str(found)]) if isinstance(found, FleetError) else found
        for host, found in zip(hosts, findings, strict=True)
    ]


def _examine(store: Store, job: Job, possible_peers: dict[str, int], host: Host) -> HostFinding:
    here = store.nodes_on(host.name)
    with Machine(store, host) as machine:
        facts, seen = machine.facts, machine.observe() if here else None
        checkup = probe.read_checkup(machine.link, facts)
        folders = {machine.folder(node): node for node in here}
    usable, faults = job.on(host).usable_cards(facts, here)
    problems = [host.problem, facts.gpu_error, *faults]
    try:
        share = host.share or Share(cards=tuple(card.uuid for card in usable), cpu_nodes=0 if usable else 1)
        plan_host(host if host.rental else host.but(share=share), facts, job, here).assign(here, [])
    except HostError as error:
        problems.append(str(error))
    problems += [diagnosis.disk_fault(facts.disk_free_mib), *diagnosis.checkup_faults(facts, checkup, folders)]
    if seen:
        others = possible_peers.get(host.name, 0)
        problems += filter(None, (diagnosis.node_fault(host, node, seen, others) for node in here))
        problems.append(diagnosis.vital_faults(store.vitals_of(seen), uses_cards=True).get("heat"))
    return HostFinding(
        name=host.name,
        examined=True,
        **facts.model_dump(include={"system", "cores", "ram_mib", "disk_free_mib"}),
        gpus=[GpuFinding(model=c.model, vram_total_mib=c.total_mib, vram_free_mib=c.free_mib) for c in facts.cards],
        problems=list(dict.fromkeys(map(diagnosis.with_remedy, filter(None, problems)))),
    )
