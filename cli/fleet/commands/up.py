"""`fleet up`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from fleet.commands import completing
from fleet.commands.options import DEFAULT_NAME, Json, Name, option
from fleet.errors import BadInput, FleetError

if TYPE_CHECKING:
    from fleet.ops.proposal import Proposal

Text = str | None


def up(
    provider: Annotated[
        Text,
        option(
            "local (the default), ssh, octa, quickpod, vast, runpod, a list, or any.",
            "NAME",
            complete=completing.providers,
        ),
    ] = None,
    host: Annotated[
        list[str] | None, option("A host of your own, or an SSH alias. Repeatable.", "USER@ADDR:PORT")
    ] = None,
    inventory: Annotated[Text, option("More hosts: Ansible's INI or YAML, a table, or ssh commands.", "FILE")] = None,
    ssh_key: Annotated[Text, option("The private key to log in with.", "FILE")] = None,
    gpus: Annotated[Text, option("Cards in all, your own first.", "N")] = None,
    nodes: Annotated[Text, option("Nodes in all on hosts without GPUs.", "N")] = None,
    nodes_per_gpu: Annotated[Text, option("Nodes that share each card.", "N|max")] = None,
    gpu: Annotated[Text, option("Only this model of card, such as 'rtx 4090'.", "MODEL")] = None,
    min_vram: Annotated[Text, option("Only cards of at least this size, such as 24GB.", "SIZE")] = None,
    reserve_vram: Annotated[Text, option("Leave this much of each card unused.", "SIZE")] = None,
    max_price: Annotated[Text, option("The most that the whole fleet may cost an hour.", "USD")] = None,
    budget: Annotated[Text, option("Save and release once this much is spent.", "USD")] = None,
    duration: Annotated[
        Text, option("Save and release after this long, or 'forever'. Rentals: 24h.", "TIME", "--for")
    ] = None,
    steps: Annotated[Text, option("Save and release once each node has taken this many.", "N")] = None,
    task: Annotated[
        Text, option("One of `fleet task list`, or your file. GPUs: reasoning.", "NAME", complete=completing.tasks)
    ] = None,
    model: Annotated[Text, option("A Hugging Face model or a folder. By default, sized to the card.", "NAME")] = None,
    run: Annotated[Text, option("Keep this program of your own running, in place of nodes.", "COMMAND")] = None,
    join: Annotated[Text, option("Share with the swarm of this `fleet invite`.", "INVITATION")] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start new runs; keep the old.")] = False,
    device: Annotated[Text, option("cpu trains without the GPUs.", "auto|cpu")] = None,
    runtime: Annotated[Text, option("How nodes run on your own hosts.", "auto|docker|process")] = None,
    image: Annotated[Text, option("An image from `fleet image build`, or that of --run.", "REF")] = None,
    base_image: Annotated[Text, option("What images and rentals start from: ubuntu:24.04.", "REF")] = None,
    playbook: Annotated[Text, option("An Ansible playbook of your own, run before a host's nodes.", "FILE")] = None,
    push: Annotated[Text, option("Keep the best adapter and its GGUFs in this Hub repository.", "REPO")] = None,
    quant: Annotated[Text, option("The GGUFs that --push makes: Q4_K_M.", "LIST")] = None,
    wandb: Annotated[Text, option("Log to this W&B project; 'on' takes WANDB_PROJECT.", "PROJECT")] = None,
    notify: Annotated[
        list[str] | None, option("Send incidents to this Apprise URL. Repeatable; or FLEET_NOTIFY.", "URL")
    ] = None,
    backup_bandwidth: Annotated[Text, option("What copying checkpoints home may take a second: 4MB.", "SIZE")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the plan.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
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
    from fleet.views import status as status_view
    from fleet.views import terminal
    from fleet.views.progress import Progress

    options = config.from_file() | config.from_flags(flags)
    store, is_agreed = Store(name), config.is_on(options, "yes")
    with Progress() as progress:
        if config.is_on(options, "dry_run"):
            from fleet.views import plan

            proposal = operation.propose(store, options, progress)
            progress.clear()
            terminal.print_json(plan.as_json(proposal)) if json else plan.show(proposal, terminal.out)
            raise typer.Exit(1 if proposal.problems else 0)

        def confirm(proposal: "Proposal") -> None:
            from fleet.views import plan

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
    operation.fail_on(store, problems)
    which = "" if name == DEFAULT_NAME else f" --name {name}"
    workload = store.fleet().settings.workload
    tunnel = f"`fleet tunnel{which}`, " if workload and workload.ports else ""
    terminal.say(
        f"Next: {tunnel}`fleet status{which}`, `fleet logs -f{which}`, `fleet down{which}`", "dim", terminal.err
    )
