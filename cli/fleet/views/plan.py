"""The plan that `up` shows before it asks."""

import os
import time
from collections import Counter
from typing import Any

from rich.console import Console

from fleet import units
from fleet.ops import service
from fleet.ops.proposal import Proposal
from fleet.plan import money
from fleet.plan.placing import Assignment
from fleet.views import offers
from fleet.views.terminal import say, table
from fleet_node.contract.catalogue import title_of
from fleet_node.contract.roster import DOOR_PORT, MOST_DOORS


def _gpu(node: Assignment) -> str | None:
    return node.slot.card.model if node.slot.card else None


def as_json(proposal: Proposal) -> dict[str, Any]:
    return {
        "rent": [offers.as_json(offer) for offer in proposal.rent],
        "usd_per_hour": proposal.usd_per_hour,
        "max_usd_per_hour": proposal.fleet.confirmed_usd_per_hour,
        "nodes": [
            {
                "host": host,
                "gpu": _gpu(node),
                "model": node.model,
                "vram_mib": node.slot.memory_mib if node.slot.on_gpu else None,
                "task": title_of(node.task),
                "resumes": node.resumes is not None,
                "max_completion_length": node.training.max_completion_length,
                **node.size.model_dump(),
            }
            for host, node in proposal.nodes
        ],
        "workloads": [
            {"host": host, "gpu": berth.slot.gpu_model, "vram_mib": berth.slot.memory_mib or None}
            for host, berth in proposal.copies
        ],
        "sharing": proposal.sharing,
        "leave": [host.name for host in proposal.leave],
        "system_changes": proposal.changes,
        "problems": proposal.problems,
        "notes": proposal.notes,
    }


def show(proposal: Proposal, to: Console) -> None:
    if proposal.rent:
        to.print(offers.as_table(proposal.rent), "")
    if proposal.nodes:
        to.print(table(["Host", "On", "Model", "Task", "Batch", "Run"], [_row(*pair) for pair in proposal.nodes]), "")
    if workload := proposal.fleet.settings.workload:
        counts = ", ".join(f"{count} on {host}" for host, count in Counter(host for host, _ in proposal.copies).items())
        alone = "" if proposal.fleet.settings.trains else " No node trains; --task adds them."
        say(f"Copies of `{workload.run}`: {counts or 'none'}.{alone}", to=to)
    _show_sharing(proposal, to)
    for host in proposal.leave:
        say(f"{host.name} will be saved and {'RELEASED' if host.rental else 'stopped'}.", "yellow", to)
    for name, changes in proposal.changes.items():
        say(f"On {name}, as root, fleet will: {'; '.join(changes)}.", "yellow", to)
    for note in proposal.notes:
        say(note, "yellow", to)
    for name, problem in proposal.problems.items():
        say(f"Left out: {name}: {problem}", "red", to)
    if proposal.usd_per_hour:
        _show_money(proposal, to)


def _show_sharing(proposal: Proposal, to: Console) -> None:
    if proposal.sharing == "bridge":
        say("No host has an open port, so groups pass between hosts only while this machine is awake.", "yellow", to)
    elif proposal.sharing == "direct":
        training = {name for name, _ in proposal.nodes}
        own = [host.name for host in proposal.hosts if host.door and not host.rental and host.name in training]
        with_whom = " with the inviter's swarm" if proposal.invitation else ""
        say(f"Hosts share groups{with_whom} through open ports, and through this machine where those are shut.", to=to)
        if own:
            where = ", ".join(own) if len(own) < 5 else f"up to {min(len(own), MOST_DOORS)} of your hosts"
            say(f"Port {DOOR_PORT} will listen for the swarm's members on {where}.", to=to)


def _row(host: str, node: Assignment) -> tuple[object, ...]:
    size = node.size
    kind = "4-bit" if size.four_bit else size.precision
    batch = f"{size.groups}x{node.training.num_generations}x{node.training.max_completion_length} {kind}"
    where = offers.short_name(str(_gpu(node))) if node.slot.on_gpu else "CPU"
    return host, where, node.model.rpartition("/")[2], title_of(node.task), batch, "resumes" if node.resumes else "new"


def _show_money(proposal: Proposal, to: Console) -> None:
    fleet, price, settings = proposal.fleet, proposal.usd_per_hour, proposal.fleet.settings
    traffic = sum(offer.traffic_usd(proposal.hours) for offer in proposal.rent)
    beside = f", plus about {units.usd(traffic)} of traffic in {units.duration(proposal.hours * 3600)}"
    say(f"Price: {units.usd(price)} an hour{beside if traffic else ''}.", "bold", to)
    if proposal.rent:
        say(f"If a rental has to be replaced, at most {units.usd(fleet.confirmed_usd_per_hour)} an hour.", to=to)
    if least := sum(offer.min_minutes / 60 * offer.usd_per_hour for offer in proposal.rent):
        say(f"Minimum rental times cost {units.usd(least)}, however soon you stop.", to=to)

    end = money.deadline(fleet, is_renting=True)
    limits = [f"in {units.duration(end - time.time())} (--for)"] if end else []
    limits += [f"at {units.usd(settings.budget)} (--budget)"] if settings.budget else []
    limits += [f"after {units.count(settings.steps, 'step')} (--steps)"] if settings.steps else []
    say(f"The fleet is saved and released {' or '.join(limits)}." if limits else "It bills until `fleet down`.", to=to)
    idle, reserve = units.duration(money.IDLE_SECONDS), units.duration(money.RESERVE_SECONDS)
    when_idle = f"after {idle} without an update, or "
    if workload := settings.workload:
        seconds = money.idle_seconds([workload.stall_seconds])
        when_idle = f"after {units.duration(seconds)} without progress, or " if workload.progress else ""
    say(f"A rental also goes {when_idle}while its balance still covers {reserve}.", to=to)
    say(f"Limits hold only while this machine is awake: 12 hours asleep could cost {units.usd(12 * price)}.", to=to)
    if service.PROGRAM_VARIABLE not in os.environ:
        say("`fleet --on HOST` runs all this on a machine of yours that stays on.", "dim", to)
    held = [host.rental.offer for host in proposal.hosts if host.rental]
    if limits and (names := sorted({offer.provider for offer in held + proposal.rent if offer.ends_itself})):
        late = units.duration(money.BACKSTOP_SECONDS)
        say(f"If it sleeps, rentals at {' and '.join(names)} end themselves {late} after a limit, unsaved.", to=to)
