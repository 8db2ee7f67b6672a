"""What follows when a rental does not come up, or is lost: it is released, and perhaps remembered and replaced."""

import time
from typing import Literal

from fleet.errors import HostError, JobFailed, LoginRefused
from fleet.market import BadMachine
from fleet.model import Host
from fleet.plan import healing, money
from fleet.store.fleets import Store

Cause = Literal["machine", "chance", "login", "job"]


def cause_of(error: BaseException) -> Cause:
    if isinstance(error, LoginRefused):
        return "login"
    return "machine" if isinstance(error, HostError) and not isinstance(error, JobFailed) else "job"


def reject(store: Store, host: Host, problem: str, cause: Cause) -> None:
    with store.transaction():
        now, fleet = time.time(), store.fleet()
        if not (current := store.hosts.get(host.name)) or current.leaving or not current.rental:
            return
        if _is_to_blame(store, current, cause):
            _remember(store, current, problem)
        halted = {"login": f"{host.name} refused the SSH key", "job": f"the job itself failed on {host.name}"}
        fleet = fleet.but(renting_halted=fleet.renting_halted or halted.get(cause))
        is_replaced = fleet.active and fleet.replacements_left > 0 and not fleet.renting_halted
        vacancy = fleet.vacancy if is_replaced else None
        store.fleets.put(fleet.but(replacements_left=fleet.replacements_left - is_replaced, vacancy=vacancy))
        # Nodes may have trained on it for a while, if they resumed or another node was the one that failed.
        has_work = any(work.tokens for work in current.rental.work.values())
        leaving = {"leaving": True, "save_until": now + money.SAVE_SECONDS * has_work, "to_be_replaced": is_replaced}
        store.hosts.set(host.name, state="failed", problem=problem, **leaving)
        why_not = fleet.renting_halted or "this `up` has had all its replacements"
        what = "replaces it" if is_replaced else f"releases it, and rents no other because {why_not}"
        store.add_notice(f"{host.name} did not come up ({problem}), so fleet {what}")


def give_up(store: Store, host: Host, what_befell: str, is_machines_fault: bool) -> None:
    """On a rental that has trained. In a transaction."""
    now, fleet, seen = time.time(), store.fleet(), store.seen_on(host.name)
    heard_at = seen.heard_at or (host.rental.created_at if host.rental else 0)
    if not (why_not := healing.why_not_replace(fleet, heard_at, now)):
        replacements = max(fleet.replacements_left, money.replacements_for(1))
        store.fleets.put(healing.with_vacancy(fleet, host.gpus, heard_at, now).but(replacements_left=replacements))
    if is_machines_fault:
        _remember(store, host, what_befell)
    store.hosts.set(host.name, leaving=True, save_until=now)
    outcome = f"rents no other, because {why_not}; `fleet up` does" if why_not else "replaces it"
    store.add_notice(f"{host.name} {what_befell}, so fleet {outcome}")


def _remember(store: Store, host: Host, problem: str) -> None:
    if machine := host.rental and host.rental.offer.machine_key:
        image = store.fleet().settings.rental_image
        store.bad_machines.put(BadMachine(name=machine, image=image, at=time.time(), problem=problem))


def _is_to_blame(store: Store, host: Host, cause: Cause) -> bool:
    assert host.rental
    if cause == "login" and host.rental.offer.login == "account-key":  # the key may never have been put on the account
        return any(other.has_trained and other.provider == host.provider for other in store.hosts.all())
    # While the provider cannot be reached either, it is this machine's network that is down.
    return cause in ("machine", "login") and host.provider not in store.fleet().provider_problems
