"""`fleet up`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from fleet.commands.options import DEFAULT_NAME, Json, Name, option
from fleet.errors import BadInput, FleetError, StillBilling

if TYPE_CHECKING:
    from fleet.ops.proposal import Proposal

Text = str | None
WHERE, HOW_MUCH, LIMITS, WHAT, HOW, RESULTS = "Where", "How much", "Limits", "What", "How", "Results"


def up(
    provider: Annotated[
        Text, option("local (the default), ssh, octa, quickpod, vast, runpod, a list, or any.", "NAME", WHERE)
    ] = None,
    host: Annotated[
        list[str] | None, option("A host of your own, or an SSH alias. Repeatable.", "USER@ADDR:PORT", WHERE)
    ] = None,
    ssh_key: Annotated[Text, option("The private key to log in with.", "FILE", WHERE)] = None,
    gpus: Annotated[Text, option("Cards in all, your own first.", "N", HOW_MUCH)] = None,
    nodes: Annotated[Text, option("Nodes in all on hosts without GPUs.", "N", HOW_MUCH)] = None,
    nodes_per_gpu: Annotated[Text, option("Nodes that share each card.", "N|max", HOW_MUCH)] = None,
    gpu: Annotated[Text, option("Only this model of card, such as 'rtx 4090'.", "MODEL", HOW_MUCH)] = None,
    min_vram: Annotated[Text, option("Only cards of at least this size, such as 24GB.", "SIZE", HOW_MUCH)] = None,
    reserve_vram: Annotated[Text, option("Leave this much of each card unused.", "SIZE", HOW_MUCH)] = None,
    max_price: Annotated[Text, option("The most that the whole fleet may cost an hour.", "USD", LIMITS)] = None,
    budget: Annotated[Text, option("Save and release once this much is spent.", "USD", LIMITS)] = None,
    duration: Annotated[
        Text, option("Save and release after this long, or 'forever'. Rentals: 24h.", "TIME", LIMITS, "--for")
    ] = None,
    steps: Annotated[Text, option("Save and release once each node has taken this many.", "N", LIMITS)] = None,
    task: Annotated[Text, option("One of `fleet task list`, or your file. GPUs: reasoning.", "NAME", WHAT)] = None,
    model: Annotated[
        Text, option("A Hugging Face model or a folder. By default, sized to the card.", "NAME", WHAT)
    ] = None,
    run: Annotated[Text, option("Keep this program of your own running, in place of nodes.", "COMMAND", WHAT)] = None,
    join: Annotated[Text, option("Share with the swarm of this `fleet invite`.", "INVITATION", WHAT)] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start new runs; keep the old.", rich_help_panel=WHAT)] = False,
    device: Annotated[Text, option("cpu trains without the GPUs.", "auto|cpu", HOW)] = None,
    runtime: Annotated[Text, option("How nodes run on your own hosts.", "auto|docker|process", HOW)] = None,
    image: Annotated[Text, option("An image from `fleet image build`, or that of --run.", "REF", HOW)] = None,
    base_image: Annotated[Text, option("What images and rentals start from: ubuntu:24.04.", "REF", HOW)] = None,
    push: Annotated[
        Text, option("Keep the best adapter and its GGUFs in this Hub repository.", "REPO", RESULTS)
    ] = None,
    quant: Annotated[Text, option("The GGUFs that --push makes: Q4_K_M.", "LIST", RESULTS)] = None,
    wandb: Annotated[Text, option("Log to this W&B project; 'on' takes WANDB_PROJECT.", "PROJECT", RESULTS)] = None,
    notify: Annotated[
        list[str] | None, option("Send incidents to this Apprise URL. Repeatable; or FLEET_NOTIFY.", "URL", HOW)
    ] = None,
    backup_bandwidth: Annotated[
        Text, option("What copying checkpoints home may take a second: 4MB.", "SIZE", HOW)
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the plan.", rich_help_panel=HOW)] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.", rich_help_panel=HOW)] = False,
    name: Name = DEFAULT_NAME,
    json: Json = False,
) -> None:
    """Start a fleet, or change one that is running.

    Each option is also a key of ./fleet.yaml. One that is left out keeps its stored value, and 'auto' resets it.
    """
    flags = {key: value or None for key, value in locals().items() if key not in ("name", "json")}
    flags["for"] = flags.pop("duration")

    from fleet import config
    from fleet.ops import status
    from fleet.ops import up as operation
    from fleet.store.fleets import Store
    from fleet.views import plan, terminal
    from fleet.views import status as status_view
    from fleet.views.progress import Progress

    options = config.from_file() | config.from_flags(flags)
    store, is_agreed = Store(name), config.is_on(options, "yes")
    with Progress() as progress:
        if config.is_on(options, "dry_run"):
            proposal = operation.propose(store, options, progress)
            progress.clear()
            terminal.print_json(plan.as_json(proposal)) if json else plan.show(proposal, terminal.out)
            raise typer.Exit(1 if proposal.problems else 0)

        def confirm(proposal: "Proposal") -> None:
            progress.clear()
            plan.show(proposal, terminal.err)
            if is_agreed:
                return
            if sys.stdin.isatty():
                if not typer.confirm("Go ahead?", default=not proposal.needs_consent, err=True):
                    raise FleetError("nothing was changed")
            elif proposal.needs_consent:
                raise BadInput("nothing was changed: there is no terminal to ask on, so add --yes to agree to the plan")

        problems = operation.up(store, options, confirm, progress)

    report = status.status(store)
    terminal.print_json(report) if json else terminal.out.print(status_view.picture(report, with_problems=False))
    if problems:
        is_billing = any(host.rental and host.leaving for host in store.hosts.all())
        lines = [f"{name}: {text}" for name, text in problems.items()]
        summary = "a rental may still be billing; run `fleet down`" if is_billing else "not all of the fleet came up"
        raise (StillBilling if is_billing else FleetError)("\n".join([summary, *lines]))
    which = "" if name == DEFAULT_NAME else f" --name {name}"
    workload = store.fleet().settings.workload
    tunnel = f"`fleet tunnel{which}`, " if workload and workload.ports else ""
    terminal.say(
        f"Next: {tunnel}`fleet status{which}`, `fleet logs -f{which}`, `fleet down{which}`", "dim", terminal.err
    )
