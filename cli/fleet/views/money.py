"""`cost`, `sweep` and `login`."""

from fleet import units
from fleet.ops.cost import CostReport, HostCost, Spend
from fleet.ops.login import Login
from fleet.ops.sweep import Sweep
from fleet.views.offers import short_name
from fleet.views.terminal import err, out, say, table

_HOSTS, _DAYS = 20, 14


def _figures(spend: Spend) -> list[str | None]:
    return [
        units.usd_if_known(spend.usd_per_hour or None),
        units.usd_if_known(spend.usd_per_million_tokens),
        units.usd_if_known(spend.usd_spent),
    ]


def _host_row(fleet: str, host: HostCost) -> list[str | None]:
    cards = f"{host.gpus} x {short_name(host.gpu_model)}"
    return [fleet, host.name, cards, units.duration(host.hours * 3600), *_figures(host), host.source]


def show_cost(report: CostReport) -> None:
    figures = [">An hour", ">M tokens", ">Spent"]
    hosts = [(fleet.name, host) for fleet in report.fleets for host in fleet.hosts]
    hosts.sort(key=lambda pair: (pair[1].ended_at is None, pair[1].started_at))
    if hosts:
        out.print(table(["Fleet", *figures], [(f.name, *_figures(f)) for f in report.fleets if f.hosts]), "")
        rows = [_host_row(*pair) for pair in hosts[-_HOSTS:]]
        out.print(table(["Fleet", "Host", "GPUs", ">For", *figures, "By"], rows), "")
        out.print(
            table(["Day", ">Spent"], [(day.day, units.usd_if_known(day.usd_spent)) for day in report.days[-_DAYS:]]), ""
        )
    say(f"Spent in all: {units.usd(report.usd_spent)}" if hosts else "Nothing has been rented.", "bold")
    for account in report.accounts:
        if account.balance_usd is None:
            say(f"{account.provider}: the balance is unknown: {account.problem}", "yellow")
        else:
            lasting = "" if account.hours_left is None else f", enough for {account.hours_left:.1f} hours of all fleets"
            say(f"{account.provider}: {units.usd(account.balance_usd)} left{lasting}")
    if len(hosts) > _HOSTS or len(report.days) > _DAYS:
        say("Older hosts and days are in --json.", "dim", err)


def show_sweep(sweep: Sweep) -> None:
    rows = [
        (s.provider, s.id, s.fleet or s.fleet_id, units.usd_if_known(s.usd_per_hour), s.state) for s in sweep.rentals
    ]
    if rows:
        out.print(table(["Provider", "Rental", "Fleet", ">An hour", "State"], rows))
    elif not sweep.problems:
        say("There is no stray rental.")
    for id in dict.fromkeys(stray.fleet_id for stray in sweep.rentals if stray.state == "unknown-fleet"):
        say(f"Fleet {id} may be another machine's. If it is lost, `fleet sweep --release {id}` ends it.", "yellow")


def show_login(login: Login) -> None:
    say(f"The key works, and the balance is {units.usd(login.balance_usd)}. It is stored in {login.file}.", "bold")
    for step in login.console_steps:
        say(f"Before you rent, {step}", "yellow")
    say(f"Next: `fleet offers`, then `fleet up --provider {login.provider} --gpus 1`", "dim", err)
