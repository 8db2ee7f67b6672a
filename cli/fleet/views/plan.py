"""The plan that `up` shows before it asks."""

import time
from typing import Any

from rich.console import Console

from fleet import units
from fleet.ops.proposal import Proposal
from fleet.plan import money
from fleet.plan.placing import Assignment
from fleet.views.terminal import say, table

_OFFER_KEYS = {"provider", "id", "gpu_model", "gpus", "vram_mib", "disk_gb"}


def _gpu(node: Assignment) -> str | None:
    return node.slot.card.model if node.slot.card else None


def as_json(proposal: Proposal) -> dict[str, Any]:
    return {
        "rent": [
            offer.model_dump(include=_OFFER_KEYS) | {"usd_per_hour": offer.usd_per_hour} for offer in proposal.rent
        ],
        "usd_per_hour": proposal.usd_per_hour,
        "nodes": [
            {
                "host": host,
                "gpu": _gpu(node),
                "model": node.model,
                "vram_mib": node.slot.memory_mib if node.slot.on_gpu else None,
                "task": node.task,
                "resumes": node.resumes is not None,
                **node.size.model_dump(),
            }
            for host, node in proposal.nodes
        ],
        "leave": [host.name for host in proposal.leave],
        "system_changes": proposal.changes,
        "problems": proposal.problems,
    }


def show(proposal: Proposal, to: Console) -> None:
    if proposal.rent:
        rows = [
            (
                o.provider,
                o.id,
                f"{o.gpus} x {o.gpu_model}",
                units.gib(o.vram_mib),
                f"{o.disk_gb} GB",
                units.usd(o.usd_per_hour),
            )
            for o in proposal.rent
        ]
        to.print(table(["Rent from", "Offer", "GPUs", ">VRAM", ">Disk", ">An hour"], rows), "")
    if proposal.nodes:
        to.print(table(["Host", "On", "Model", "Task", "Batch", "Run"], [_row(*pair) for pair in proposal.nodes]), "")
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


def _row(host: str, node: Assignment) -> tuple[object, ...]:
    size = node.size
    batch = f"{size.groups}x{node.training.num_generations} {'4-bit' if size.four_bit else size.precision}"
    where = str(_gpu(node)).removeprefix("NVIDIA ").removeprefix("GeForce ") if node.slot.on_gpu else "CPU"
    return host, where, node.model.rpartition("/")[2], node.task, batch, "resumes" if node.resumes else "new"


def _show_money(proposal: Proposal, to: Console) -> None:
    fleet, price, now = proposal.fleet, proposal.usd_per_hour, time.time()
    end = money.deadline(fleet, [host.rental for host in proposal.hosts if host.rental])
    if end is None and fleet.settings.time_limit is None and fleet.settings.budget is None:
        end = now + money.DEFAULT_LIMIT_SECONDS
    limits = [f"in {units.duration(end - now)} (--for)"] if end else []
    limits += [f"at {units.usd(fleet.settings.budget)} (--budget)"] if fleet.settings.budget else []
    say(f"Price: {units.usd(price)} an hour, plus traffic.", "bold", to)
    say(f"The fleet is saved and released {' or '.join(limits)}." if limits else "It bills until `fleet down`.", to=to)
    say(f"Limits hold only while this machine is awake: 12 hours asleep would cost {units.usd(12 * price)}.", to=to)
