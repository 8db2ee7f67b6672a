"""`fleet up`: propose, ask, store what is wanted, converge."""

from collections.abc import Callable

from fleet import config, units
from fleet.errors import FleetError
from fleet.model import Host
from fleet.ops import models, watcher
from fleet.ops.converge import Converge, locked
from fleet.ops.parallel import Report
from fleet.ops.proposal import Proposal, Proposer, retire_runs
from fleet.ops.rentals import Rentals
from fleet.settings import Address
from fleet.store.fleets import Store

_BALANCE_MINUTES = 30


def propose(store: Store, options: config.Options, report: Report) -> Proposal:
    with locked(store, report):
        return Proposer(store, options, report).propose()


def up(store: Store, options: config.Options, confirm: Callable[[Proposal], None], report: Report) -> dict[str, str]:
    """Returns what went wrong, by host. `confirm` raises to refuse."""
    while True:
        proposal = propose(store, options, report)
        _check_account(store, proposal)
        # Runs that resume have their model fixed already.
        bases = [proposal.fleet.base or models.resolve(one.model) for _, one in proposal.nodes if not one.resumes]
        confirm(proposal)  # without the lock: an unanswered question must not hold up a limit
        for weights in {base.weights for base in bases if base.weights.uploaded}:
            models.files_to_upload(weights)  # a gated model is downloaded before the bill starts
        with locked(store, report):
            if _commit(store, proposal):
                watcher.start(store)
                converge = Converge(store, report)
                converge.run(proposal.rent)
                return proposal.problems | converge.problems | _what_is_missing(store, proposal, converge)


def _check_account(store: Store, proposal: Proposal) -> None:
    if not proposal.rent:
        return
    from fleet.hosts.ssh import has_login_key
    from fleet.hosts.ssh_target import Target

    anywhere = Target.resolve(
        Address(host="rental.invalid"), proposal.fleet.settings.ssh_key, store.paths.host_keys, None
    )
    if not has_login_key(anywhere):
        raise FleetError(
            "there is no SSH key to log in with: make one with ssh-keygen and add it to the provider's account, "
            "name it with --ssh-key, or load one that has a passphrase with ssh-add"
        )
    for name in {offer.provider for offer in proposal.rent}:
        mine = [offer for offer in proposal.rent if offer.provider == name]
        needed = sum(offer.usd_per_hour * max(_BALANCE_MINUTES, offer.min_minutes) / 60 for offer in mine)
        if (balance := Rentals(store).provider(name).balance_usd()) < needed:
            raise FleetError(f"the {name} balance is {units.usd(balance)}; top it up to at least {units.usd(needed)}")


def _commit(store: Store, proposal: Proposal) -> bool:
    """False if another command has changed the fleet since the proposal was made."""

    def outline(hosts: list[Host]) -> list[tuple[str, bool]]:
        return [(host.rental.intent if host.rental else host.name, host.leaving) for host in hosts]

    with store.transaction():
        stored = store.create()
        if (outline(store.hosts.all()), stored.active) != (outline(proposal.before), proposal.fleet.active):
            return False
        store.fleets.put(proposal.fleet.but(id=stored.id, active=True, notices=()))
        for host in proposal.leave:
            store.hosts.set(host.name, leaving=True)
        for host in proposal.hosts:
            if host.rental:
                store.hosts.set(host.name, ssh_key=host.ssh_key, state="pending", problem=None)
            else:
                store.hosts.put(host)
        if proposal.fresh:
            for node in store.nodes.all():
                store.nodes.put(retire_runs(node))
    return True


def _what_is_missing(store: Store, proposal: Proposal, converge: Converge) -> dict[str, str]:
    fleet = store.fleet()
    if not fleet.active:
        return {store.name: "it was brought down before it was up"}
    ready = [host for host in store.hosts.all() if host.state == "ready" and not host.leaving]
    gpus = sum(host.gpus for host in ready if host.rental)
    if not converge.problems and (gpus < fleet.rented_gpus or (proposal.nodes and not ready)):
        return {store.name: "; ".join(fleet.notices) or "a host was taken out before it was up"}
    return {}
