"""`fleet up`: propose, ask, store what is wanted, converge."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fleet import config, task_names
from fleet.errors import BadInput, FleetError, StillBilling
from fleet.model import Bundle, Host, Tries
from fleet.ops import bundles, invitations, listed_hosts, models, notify, settled, tasks, watcher
from fleet.ops.parallel import Report
from fleet.plan import money
from fleet.settings import Settings
from fleet.store import keys
from fleet.store.fleets import Store
from fleet.store.keys import Invitation

if TYPE_CHECKING:  # an `up` with nothing to change loads none of what would change it
    from fleet.ops.converge import Converge
    from fleet.ops.proposal import Proposal


@dataclass(frozen=True)
class _Request:
    """What the options come to, before any host or market is asked."""

    options: config.Options
    settings: Settings
    task: str | None
    note: str | None
    bundle: Bundle | None
    invitation: Invitation | None


def _read(store: Store, options: config.Options, report: Report) -> _Request:
    """Without the lock, because loading a data set can take minutes."""
    notify.chosen(options)
    stored, invitation = store.find(), invitations.chosen(store, options)
    if invitation and not (stored and stored.settings.task) and not options.keys() & {"workload", "run"}:
        options = invitations.task_option(invitation) | options
    options = listed_hosts.among(options, old := stored.settings if stored else Settings())
    settings = config.apply(options, old)
    if task_names.is_on_loopback(typed := settings.task) and settings.markets:
        raise BadInput("--task: a rental cannot reach a server on this machine's loopback; give a public address")
    before = stored.task if stored and not config.is_on(options, "fresh") else None
    task, note = tasks.prepare(store, typed, before, functools.partial(report, "task")) if typed else (None, None)
    bundle = stored.bundle if stored and settings.workload else None
    if settings.workload and (not bundle or options.keys() & {"workload", "run"}):
        bundle = bundles.store_bundle(store, settings.workload)
    return _Request(options, settings, task, note, bundle, invitation)


def propose(store: Store, options: config.Options, report: Report) -> Proposal:
    return _propose(store, _read(store, options, report), report)


def _propose(store: Store, request: _Request, report: Report) -> Proposal:
    from fleet.ops.converge import locked
    from fleet.ops.proposal import Proposer

    if playbook := request.settings.playbook:
        from fleet.hosts.ansible import check_playbook

        check_playbook(playbook)
    with locked(store, report):
        proposal = Proposer(store, request.options, report, request.task, request.bundle).propose()
    if request.invitation:
        invitations.require_its_task(request.invitation, (one.task for _, one in proposal.nodes))
    proposal.invitation, settings = request.invitation, proposal.fleet.settings
    if (settings.task, settings.workload) != (request.settings.task, request.settings.workload):
        raise FleetError("another command has changed what the fleet runs meanwhile; run this one again")
    proposal.notes += [request.note] if request.note else []
    proposal.notes += [f"{playbook} runs on each host but this machine"] if playbook else []
    return proposal


def _changes_nothing(store: Store, request: _Request) -> bool:
    stored, held = store.find(), (keys.load_recipients(store.name), keys.load_swarm(store.name).joined)
    if not stored or config.is_on(request.options, "fresh"):
        return False
    wanted = stored.but(settings=request.settings, task=request.task, bundle=request.bundle)
    are_secrets_alike = notify.chosen(request.options) in (None, held[0]) and request.invitation == held[1]
    return are_secrets_alike and settled.is_settled(store, wanted)


def up(store: Store, options: config.Options, confirm: Callable[[Proposal], None], report: Report) -> dict[str, str]:
    """Returns what went wrong, by host. `confirm` raises to refuse."""
    if _changes_nothing(store, request := _read(store, options, report)):
        report(store.name, "nothing to change")
        return {}
    from fleet.ops.converge import Converge, locked

    while True:
        proposal = _propose(store, request, report)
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
                problems = proposal.problems | converge.problems | _what_is_missing(store, proposal, converge)
                if not (problems or proposal.fleet.settings.markets):
                    store.fleets.set(store.name, settled=settled.digest(store, proposal.fleet))
                return problems
        request = _read(store, options, report)


def fail_on(store: Store, problems: dict[str, str]) -> None:
    if problems:
        is_billing = any(host.rental and host.leaving for host in store.hosts.all())
        lines = [f"{name}: {text}" for name, text in problems.items()]
        summary = "a rental may still be billing; run `fleet down`" if is_billing else "not all of the fleet came up"
        raise (StillBilling if is_billing else FleetError)("\n".join([summary, *lines]))


def _check_outlets(store: Store, settings: Settings, report: Report) -> None:
    """Before anything is rented. Only what is new is asked of the Hub, so that its outage holds up no other change."""
    from fleet.ops.results import logbook, push

    if settings.wandb:
        logbook.require_login()
    if settings.push and not ((stored := store.find()) and stored.active and stored.settings.push == settings.push):
        name, _, is_private = push.open_repository(settings.push)
        report(
            store.name, f"the best adapter will be pushed to {name}, which is {'private' if is_private else 'PUBLIC'}"
        )


def _check_accounts(store: Store, proposal: Proposal) -> None:
    from fleet.ops import login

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
    from fleet.ops.proposal import retire_runs

    def outline(hosts: list[Host]) -> list[tuple[str, bool]]:
        return [(host.rental.intent if host.rental else host.name, host.leaving) for host in hosts]

    with store.transaction():
        stored = store.create()
        if (outline(store.hosts.all()), stored.active) != (outline(proposal.before), proposal.fleet.active):
            return False
        fleet = proposal.fleet.but(id=stored.id, active=True, first_steps=stored.first_steps if stored.active else {})
        replacements = money.replacements_for(len(proposal.rent))
        fleet = fleet.but(gpus_to_replace=0, vacancy=None, lost_at=(), renting_halted=None, settled="")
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
