"""`fleet up`: propose, ask, store what is wanted, converge."""

import functools
from collections.abc import Callable

from fleet import config, task_names
from fleet.errors import BadInput, FleetError
from fleet.model import Host, Tries
from fleet.ops import bundles, invitations, login, models, notify, tasks, watcher
from fleet.ops.converge import Converge, locked
from fleet.ops.parallel import Report
from fleet.ops.proposal import Proposal, Proposer, retire_runs
from fleet.ops.results import logbook, push
from fleet.plan import money
from fleet.settings import Settings
from fleet.store.fleets import Store


def propose(store: Store, options: config.Options, report: Report) -> Proposal:
    notify.chosen(options)
    stored, invitation = store.find(), invitations.chosen(store, options)
    if invitation and not (stored and stored.settings.task) and not options.keys() & {"workload", "run"}:
        options = invitations.task_option(invitation) | options
    settings = config.apply(options, stored.settings if stored else Settings())
    if task_names.is_on_loopback(typed := settings.task) and settings.markets:
        raise BadInput("--task: a rental cannot reach a server on this machine's loopback; give a public address")
    before = stored.task if stored and not config.is_on(options, "fresh") else None
    # Without the lock, because loading a data set can take minutes.
    task, note = tasks.prepare(store, typed, before, functools.partial(report, "task")) if typed else (None, None)
    bundle = stored.bundle if stored and settings.workload else None
    if settings.workload and (not bundle or options.keys() & {"workload", "run"}):
        bundle = bundles.store_bundle(store, settings.workload)
    with locked(store, report):
        proposal = Proposer(store, options, report, task, bundle).propose()
    if invitation:
        invitations.require_its_task(invitation, (one.task for _, one in proposal.nodes))
    proposal.invitation = invitation
    if (proposal.fleet.settings.task, proposal.fleet.settings.workload) != (typed, settings.workload):
        raise FleetError("another command has changed what the fleet runs meanwhile; run this one again")
    proposal.notes += filter(None, [note])
    return proposal


def up(store: Store, options: config.Options, confirm: Callable[[Proposal], None], report: Report) -> dict[str, str]:
    """Returns what went wrong, by host. `confirm` raises to refuse."""
    while True:
        proposal = propose(store, options, report)
        _check_accounts(store, proposal)
        # Runs that resume have their model fixed already.
        bases = [proposal.fleet.base or models.resolve(one.model) for _, one in proposal.nodes if not one.resumes]
        confirm(proposal)  # without the lock: an unanswered question must not hold up a limit
        _check_outlets(store, proposal.fleet.settings, report)
        for weights in {base.weights for base in bases if base.weights.uploaded}:
            models.files_to_upload(weights)  # a gated model is downloaded before the bill starts
        with locked(store, report):
            if _commit(store, proposal):
                notify.remember(store, notify.chosen(options))
                invitations.remember(store, proposal.invitation)
                watcher.start(store)
                converge = Converge(store, report)
                converge.run(proposal.rent)
                return proposal.problems | converge.problems | _what_is_missing(store, proposal, converge)


def _check_outlets(store: Store, settings: Settings, report: Report) -> None:
    """Before anything is rented. Only what is new is asked of the Hub, so that its outage holds up no other change."""
    if settings.wandb:
        logbook.require_login()
    if settings.push and not ((stored := store.find()) and stored.active and stored.settings.push == settings.push):
        name, _, is_private = push.open_repository(settings.push)
        report(
            store.name, f"the best adapter will be pushed to {name}, which is {'private' if is_private else 'PUBLIC'}"
        )


def _check_accounts(store: Store, proposal: Proposal) -> None:
    if proposal.unfunded:
        raise FleetError(proposal.unfunded)
    fleet = proposal.fleet
    if not proposal.rent:
        return
    key = login.public_key(store, fleet.settings.ssh_key)
    if key is None and any(offer.login != "gateway" for offer in proposal.rent):
        raise FleetError(login.NO_SSH_KEY)
    proposal.fleet = fleet.but(public_key=key or "")


def _commit(store: Store, proposal: Proposal) -> bool:
    """False if another command has changed the fleet since the proposal was made."""

    def outline(hosts: list[Host]) -> list[tuple[str, bool]]:
        return [(host.rental.intent if host.rental else host.name, host.leaving) for host in hosts]

    with store.transaction():
        stored = store.create()
        if (outline(store.hosts.all()), stored.active) != (outline(proposal.before), proposal.fleet.active):
            return False
        fleet = proposal.fleet.but(id=stored.id, active=True, first_steps=stored.first_steps if stored.active else {})
        replacements = money.replacements_for(len(proposal.rent))
        fleet = fleet.but(gpus_to_replace=0, vacancy=None, lost_at=(), renting_halted=None)
        store.fleets.put(fleet.but(notices=(), replacements_left=replacements))
        for host in proposal.leave:
            store.hosts.set(host.name, leaving=True, to_be_replaced=False)
        for host in proposal.hosts:
            if host.rental:
                store.hosts.set(host.name, ssh_key=host.ssh_key, state="pending", problem=None, repairs=Tries())
            else:
                store.hosts.put(host)
        if proposal.fresh:
            for node in store.nodes.all():
                store.nodes.put(retire_runs(node))
    return True


def _what_is_missing(store: Store, proposal: Proposal, converge: Converge) -> dict[str, str]:
    fleet, gpus = store.fleet(), sum(host.gpus for host in converge.came_up.values() if host.rental)
    owned = {host.name for host in proposal.hosts if not host.rental and host.state != "failed"}
    if gpus >= proposal.fleet.rented_gpus and owned <= {*converge.came_up, *converge.problems}:
        return {}
    if not fleet.active:
        return {store.name: "it was brought down before it was up"}
    unsaid = [notice for notice in fleet.notices if notice not in converge.problems.values()]
    if unsaid or not converge.problems:
        return {store.name: "; ".join(unsaid) or "a host was taken out before it was up"}
    return {}
