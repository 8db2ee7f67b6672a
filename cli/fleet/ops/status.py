"""What a fleet is doing and costing, from the watcher's observations or, where those are old, from the hosts."""

import time
from collections.abc import Iterator, Sequence

from fleet import units
from fleet.errors import FleetError
from fleet.model import Node
from fleet.ops import looking, watcher
from fleet.ops.parallel import in_background
from fleet.ops.sharing import sharing
from fleet.ops.status_types import CopyReport, FleetReport, Happening, HostReport, NodeReport, Summary
from fleet.ops.survey import Surveyed, survey
from fleet.plan import curves, diagnosis, money
from fleet.store.fleets import Store, every_store
from fleet_node.contract.catalogue import title_of

_FOLLOW_SECONDS = 2.0
_TREND_POINTS = 8
_RECENT_INCIDENTS = 5


def summarise(store: Store) -> Summary:
    hosts = store.hosts.all()
    return Summary(
        name=store.name,
        state="up" if store.fleet().active else "leaving" if hosts else "down",
        hosts=len(hosts),
        nodes=sum(node.placement is not None for node in store.nodes.all()),
        usd_per_hour=store.usd_per_hour(),
        usd_spent=store.usd_spent(time.time()),
    )


def bills(but: str | None = None) -> list[str]:
    return [
        f"fleet {store.name} is billing {units.usd(store.usd_per_hour())} an hour; `fleet down --name {store.name}` "
        + ("ends that" if watcher.find(store) else "ends that. ITS WATCHER IS NOT RUNNING, so it has no limit")
        for store in every_store()
        if store.name != but and store.rentals()
    ]


def status(store: Store) -> FleetReport:
    """The fleet now. A watcher that has died is started again."""
    store.fleet()
    unseen, warnings = looking.unseen_hosts(store, is_watched=bool(watcher.find(store))), []
    with looking.right_of_way(store):
        reviving = in_background(lambda: watcher.revive(store))
        looking.look(store, unseen)
    try:
        warnings += [watcher.REVIVED] * reviving.result()
    except FleetError as error:
        warnings.append(f"THE WATCHER IS NOT RUNNING, so no limit is enforced and nothing is saved: {error}")
    watcher.revive_all(but=store.name)
    return stored_status(store, [*warnings, *bills(but=store.name)])


def follow(store: Store) -> Iterator[FleetReport]:
    """Until the fleet is down."""
    while (report := status(store)).state != "down":
        yield report
        time.sleep(_FOLLOW_SECONDS)
    yield report


def stored_status(store: Store, warnings: Sequence[str] = ()) -> FleetReport:
    fleet, summary, running = store.fleet(), summarise(store), watcher.find(store)
    recent = [one for one in store.incidents.last(_RECENT_INCIDENTS) if one.at >= fleet.started_at]
    shared, of_sharing = sharing(store, hosts := survey(store))
    return FleetReport(
        **summary.model_dump(include={"name", "state", "usd_per_hour", "usd_spent"}),
        ends_at=money.deadline(fleet, store.is_renting()) if fleet.active else None,
        metrics_url=running.metrics_url if running else None,
        watcher_pid=running.pid if running else None,
        sharing=shared,
        warnings=[*fleet.notices, *_renting_warnings(store), *of_sharing, *warnings],
        incidents=[Happening(at=one.at, text=one.text) for one in recent],
        hosts=[_host_report(store, one) for one in hosts],
    )


def _renting_warnings(store: Store) -> list[str]:
    fleet, hosts = store.fleet(), [host for host in store.hosts.all() if host.rental]
    problems = {host.provider: fleet.provider_problems.get(host.provider) for host in hosts}
    warnings = [f"{name}: {problem}" for name, problem in problems.items() if problem]
    if warnings and all(store.seen_on(host.name).error for host in hosts):
        warnings.append("no rental answers either, so this machine may be offline; nothing is replaced meanwhile")
    warnings += [
        f"{host.name} is stopped at the provider, and its disk still bills until it is replaced"
        for host in hosts
        if host.rental and host.rental.trouble == "stopped"
    ]
    missing = fleet.rented_gpus - fleet.gpus_to_replace - sum(host.gpus for host in hosts)
    if fleet.active and missing > 0 and all(host.state != "pending" for host in hosts):
        remedy = "the watcher is looking for a replacement" if fleet.vacancy else "`fleet up` rents what is missing"
        warnings.append(f"the fleet lacks {units.count(missing, 'GPU')}; {remedy}")
    return warnings


def _host_report(store: Store, one: Surveyed) -> HostReport:
    host, seen = one.host, one.seen
    state: str = "starting" if host.state == "pending" else host.state
    if host.leaving:
        state = "leaving"
    elif host.rental and not host.rental.id:
        state = "unknown"
    elif seen.error and (host.state == "ready" or host.repairs.count):
        state = "unreachable"
    problems = [seen.error if state == "unreachable" else host.problem and diagnosis.with_remedy(host.problem)]
    problems += diagnosis.vital_faults(one.vitals, diagnosis.uses_cards(one.nodes)).values()
    return HostReport(
        name=host.name,
        provider=host.provider,
        state=state,
        rental_id=host.rental.id if host.rental else None,
        usd_per_hour=host.rental.usd_per_hour if host.rental else 0.0,
        problem="; ".join(dict.fromkeys(filter(None, problems))) or None,
        gpus=list(one.vitals.gpus if one.vitals else ()),
        nodes=[_node_report(store, one, node) for node in one.nodes if node.run],
        workloads=[_copy_report(store, one, node) for node in one.nodes if node.copy_spec],
    )


def _copy_report(store: Store, one: Surveyed, node: Node) -> CopyReport:
    assert node.placement and node.copy_spec
    report = CopyReport(
        name=node.name,
        peer_id=node.peer_id,
        state=one.seen.state(one.host, node),
        gpu=node.placement.slot.gpu_model,
        ports=node.copy_spec.ports,
        kept_in=store.paths.kept(node.name),
        kept=list(store.kept_files(node.name)),
    )
    if not ((status := one.seen.of(node)) and (program := status.program)):
        return report
    progress = program.advances if node.copy_spec.stall_seconds else None
    report = report.but(starts=status.starts, pid=status.pid, error=status.error or program.warning)
    return report.but(progress=progress, numbers=program.numbers, last_end=program.last_end)


def _node_report(store: Store, one: Surveyed, node: Node) -> NodeReport:
    assert node.placement and node.run
    run, slot = node.run, node.placement.slot
    curve, gpus = store.curves.get(run.id), one.vitals.gpus if one.vitals else ()
    report = NodeReport(
        name=node.name,
        peer_id=node.peer_id,
        state=one.seen.state(one.host, node),
        task=title_of(run.task),
        model=run.weights.name,
        gpu=slot.gpu_model,
        run=run.id,
        saved_step=store.saved_step(run.id),
        reward_trend=curves.reward_trend(curve.points if curve else (), _TREND_POINTS),
        card=next((gpu for gpu in gpus if slot.card and gpu.uuid == slot.card.uuid), None),
    )
    if (status := one.seen.of(node)) is None:
        return report
    report = report.but(
        role=status.role, peers=status.peers, pid=status.pid, error=status.error and diagnosis.with_remedy(status.error)
    )
    report = report.but(stepped_down_to=status.stepped_down_to, alone=status.alone)
    if status.loaded_at is None and not status.progress.step:  # it has not read its checkpoint yet
        return report
    return report.but(**status.progress.model_dump(include=set(NodeReport.model_fields)))
