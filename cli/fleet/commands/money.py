"""The commands about marketplaces and money: `login`, `offers`, `cost` and `sweep`."""

import sys
from typing import Annotated

import typer

from fleet.commands.options import DEFAULT_NAME, Json, Name, option
from fleet.errors import BadInput, FleetError, StillBilling

Text = str | None
OneFleet = Annotated[Text, option("Only this fleet.", "TEXT")]
_MAX_KEY_CHARACTERS = 8192


def login(
    provider: Annotated[str, typer.Argument(help="octa, quickpod, vast or runpod.", show_default=False)],
    ssh_key: Annotated[Text, option("The private key that `up` will log in with.", "FILE")] = None,
    name: Name = DEFAULT_NAME,
    json: Json = False,
) -> None:
    """Check a marketplace's API key and store it. Type the key in, or pipe it: it is never an argument."""
    from fleet import config
    from fleet.environment import MARKETS
    from fleet.ops import login as operation
    from fleet.providers import PROVIDERS
    from fleet.settings import Settings, provider_name
    from fleet.store.fleets import Store
    from fleet.views import money, terminal

    try:
        market = provider_name(provider, MARKETS)
    except ValueError as error:  # not quoted: it may be the key
        raise BadInput(f"that is not a marketplace; {error}") from None
    store, kind = Store(name), PROVIDERS[market]
    fleet = store.find()
    settings = config.apply(config.from_flags({"ssh_key": ssh_key}), fleet.settings if fleet else Settings())
    if ssh_key and not (settings.ssh_key and settings.ssh_key.is_file()):
        raise BadInput(f"--ssh-key {ssh_key}: there is no such file")
    if sys.stdin.isatty():
        terminal.say(f"fleet needs an API key of {kind.title}: {kind.key_help}.", to=terminal.err)
        question = "API key (Enter keeps the one that is set)"
        typed = typer.prompt(question, default="", show_default=False, hide_input=True, err=True)
    else:
        typed = sys.stdin.buffer.read(_MAX_KEY_CHARACTERS).decode("utf-8-sig", errors="replace")
    done = operation.login(store, market, typed.strip().strip("\"'"), settings.ssh_key)
    for warning in done.warnings:
        terminal.say(warning, "yellow", terminal.err)
    terminal.print_json(done) if json else money.show_login(done)


def offers(
    provider: Annotated[Text, option("A comma-separated list. By default, those with an account.", "NAME")] = None,
    gpus: Annotated[Text, option("Only offers with at least this many cards.", "N")] = None,
    gpu: Annotated[Text, option("Only this model of card, such as 'rtx 4090'.", "MODEL")] = None,
    min_vram: Annotated[Text, option("Only cards of at least this size, such as 24GB.", "SIZE")] = None,
    max_price: Annotated[Text, option("Only offers that cost at most this an hour.", "USD")] = None,
    task: Annotated[Text, option("Only offers that can train on this task.", "NAME")] = None,
    model: Annotated[Text, option("Only offers that can train this model.", "NAME")] = None,
    name: Annotated[Text, option("Only offers that can run this fleet's job.", "TEXT")] = None,
    json: Json = False,
) -> None:
    """List the GPUs for rent that can run the job, cheapest first. A price includes the disk that it needs."""
    flags = {key: value for key, value in locals().items() if key not in ("name", "json")}

    from fleet import config
    from fleet.ops import browse
    from fleet.store.fleets import Store
    from fleet.views import offers as view
    from fleet.views import terminal

    found = browse.browse(Store(name or DEFAULT_NAME), config.from_flags(flags), for_fleet=name is not None)
    for note in found.notes:
        terminal.say(note, "yellow", terminal.err)
    if json:
        terminal.print_json([view.as_json(offer) for offer in found.offers])
    else:
        view.show(found.offers, found.market)


def cost(name: OneFleet = None, json: Json = False) -> None:
    """Show what was spent, and how long each balance will last."""
    from fleet.ops import cost as operation
    from fleet.views import money, terminal

    report = operation.cost(name)
    terminal.print_json(report) if json else money.show_cost(report)


def sweep(
    release: Annotated[
        list[str] | None, option("Also release this unknown fleet's rentals, unsaved. Repeatable.", "FLEET_ID")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list them.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    name: OneFleet = None,
    json: Json = False,
) -> None:
    """Find rentals with fleet's tags that the ledger lacks. Release those of known fleets, and list the others."""
    from fleet.ops import status
    from fleet.ops import sweep as operation
    from fleet.views import money, terminal
    from fleet.views.progress import Progress

    found = operation.find(name, [id.strip().lower() for id in release or []])
    if found.orphans and not dry_run:
        ids = ", ".join(f"{stray.provider} {stray.id}" for stray in found.orphans)
        terminal.say(f"{ids} will be RELEASED, and nothing on them is saved.", "yellow", terminal.err)
        if not yes and sys.stdin.isatty() and not typer.confirm("Go ahead?", default=not release, err=True):
            raise FleetError("nothing was changed")
        found = operation.release(found)
    with Progress() as progress:
        staying = {} if dry_run else operation.finish_releases(name, progress)
    terminal.print_json(found) if json else money.show_sweep(found)
    lines = [f"{provider} was not swept: {problem}" for provider, problem in found.problems.items()]
    lines += [f"{s.provider} rental {s.id} may still be billing: {s.problem}" for s in found.rentals if s.problem]
    lines += [f"{host} may still be billing: {problem}" for host, problem in staying.items()]
    if lines:
        raise StillBilling("\n".join(lines))
    for bill in status.bills():
        terminal.say(bill, "yellow", terminal.err)
