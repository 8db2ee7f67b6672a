"""The commands about results: `runs`, `pull`, `eval`, `export`, `push` and `chat`."""

import functools
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fleet.commands import completing
from fleet.commands.options import DEFAULT_NAME, Json, Name, argument, option
from fleet.errors import BadInput, fail_on
from fleet.outside import printable

if TYPE_CHECKING:
    from fleet.ops.results.runs import Saved
    from fleet.store.fleets import Store

Runs = Annotated[
    list[str] | None, argument("Nodes or runs; the present ones by default.", "[RUN]...", completing.nodes)
]
Run = Annotated[str | None, argument("A node or a run; the best node by default.", "[RUN]", completing.nodes)]
Latest = Annotated[bool, typer.Option("--latest", help="The run's newest adapter, and not its best.")]
Quant = Annotated[str | None, option("F16, Q3_K_M, Q4_K_M, Q5_K_M, Q6_K, a list, or all.", "LIST")]


def _take(name: str, node: str | None, latest: bool) -> tuple["Store", "Saved"]:
    from fleet.ops.results.runs import take
    from fleet.store.fleets import Store
    from fleet.views.terminal import err, say

    saved = take(store := Store(name), node, latest, functools.partial(say, style="yellow", to=err))
    say(f"{saved.of.node.name}, run {saved.of.id}, step {saved.manifest.progress.step}", "dim", err)
    return store, saved


def runs(name: Name = DEFAULT_NAME, json: Json = False) -> None:
    """List past and present runs, and what is saved of each."""
    from fleet.ops.results.runs import describe, every_run
    from fleet.store.fleets import Store
    from fleet.views import results, terminal

    found = describe(store := Store(name), every_run(store))
    terminal.print_json(found) if json else results.show_runs(found)


def pull(nodes: Runs = None, name: Name = DEFAULT_NAME, json: Json = False) -> None:
    """Copy the newest and the best adapters home now."""
    from fleet.ops.results import runs as operation
    from fleet.store.fleets import Store
    from fleet.views import results, terminal

    chosen = operation.choose(store := Store(name), nodes or [])
    problems, found = operation.pull(store, chosen), operation.describe(store, chosen)
    terminal.print_json(found) if json else results.show_runs(found)
    fail_on(problems)


def evaluate(
    nodes: Runs = None,
    problems: Annotated[int, typer.Option(min=1, max=2000, help="At most this many.")] = 256,
    best: Annotated[bool, typer.Option("--best", help="Judge each run's best adapter, on this machine.")] = False,
    name: Name = DEFAULT_NAME,
    json: Json = False,
) -> None:
    """Rank the nodes and their base models on one held-out exam."""
    from fleet.ops.results.judge import Judge
    from fleet.ops.results.runs import choose
    from fleet.store.fleets import Store
    from fleet.views import results, terminal
    from fleet.views.progress import Progress

    with Progress() as progress:
        board = Judge(store := Store(name), problems, best, progress).judge(choose(store, nodes or []))
    terminal.print_json(board) if json else results.show_leaderboard(board)
    fail_on(board.problems)


def export(
    node: Run = None,
    format: Annotated[
        Literal["adapter", "merged", "gguf"] | None,
        typer.Option(help="adapter, or gguf with --quant.", case_sensitive=False, show_default=False),
    ] = None,
    quant: Quant = None,
    out: Annotated[Path | None, option("NODE-RUN-FORMAT here by default.", "DIR")] = None,
    latest: Latest = False,
    name: Name = DEFAULT_NAME,
    json: Json = False,
) -> None:
    """Write a trained model as an adapter, merged or as a GGUF. A GGUF is Q4_K_M by default."""
    from fleet.config import checked
    from fleet.ops.results import export as operation
    from fleet.views.progress import Progress
    from fleet.views.terminal import print_json, say

    format, quants = format or ("gguf" if quant else "adapter"), checked(quant=quant).quant
    if quant and format != "gguf":
        raise BadInput(f"--quant is for --format gguf, not {format}")
    store, saved = _take(name, node, latest)
    with Progress() as progress:
        folder, tell = out or operation.default_folder(saved, format), functools.partial(progress, "export")
        files = operation.export(store, saved, format, quants, folder, tell)
    about = {"node": saved.of.node.name, "run": saved.of.id, "step": saved.manifest.progress.step}
    print_json({"files": files} | about) if json else say("\n".join(map(str, files)))


def push(
    repository: Annotated[str, typer.Argument(help="On the Hugging Face Hub, such as me/my-model.", metavar="REPO")],
    node: Run = None,
    quant: Quant = None,
    public: Annotated[bool, typer.Option("--public", help="Let anyone see it.")] = False,
    latest: Latest = False,
    name: Name = DEFAULT_NAME,
    json: Json = False,
) -> None:
    """Upload an adapter with a model card, and GGUFs with --quant. A new repository is private."""
    from fleet.config import checked
    from fleet.ops.results import push as operation
    from fleet.views.progress import Progress
    from fleet.views.terminal import print_json, say

    settings = checked(push=repository, quant=quant)
    store, saved = _take(name, node, latest)
    with Progress() as progress:
        quants, tell = settings.quant if quant else (), functools.partial(progress, "push")
        done = operation.push(store, settings.push or repository, saved, quants, public, tell)
    print_json(done) if json else say(
        f"{done.url} is {'private' if done.private else 'PUBLIC'}, and has {', '.join(done.files)}"
    )


def chat(node: Run = None, latest: Latest = False, name: Name = DEFAULT_NAME, json: Json = False) -> None:
    """Talk to a trained model on this machine, a line at a time. --json gives one object for each answer."""
    from fleet.ops.results.chat import conversation
    from fleet.views.progress import Progress
    from fleet.views.terminal import err, print_json, say

    store, saved = _take(name, node, latest)
    with Progress() as progress, conversation(store, saved, functools.partial(progress, "chat")) as reply:
        progress.clear()
        if sys.stdin.isatty():
            say("Type a line. An empty one starts again, and Ctrl-D ends.", "dim", err)
        for line in sys.stdin:
            answer = reply(line.strip(), lambda piece: None if json else print(printable(piece), end="", flush=True))
            if line.strip():
                print_json({"question": line.strip(), "answer": answer}, indent=None) if json else print(flush=True)
