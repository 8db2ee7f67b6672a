"""Checks a task on this machine, and keeps its list of problems for the hosts. Also `fleet task score`."""

import contextlib
import hashlib
import os
import re
import tempfile
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from fleet import task_names, units
from fleet.errors import BadInput, FleetError
from fleet.ops.results.workbench import Ask, Say, Workbench
from fleet.plan.hardware import ALL_BUILDS
from fleet.store.fleets import Store
from fleet_node.contract.catalogue import TaskName
from fleet_node.contract.files import flush_to_disk
from fleet_node.contract.jobs import Preparation, Prepared, Score, Scoring

_LONGEST_SCRIPT = 2**20
_NEEDS_TORCH = re.compile(rb"^\s*(?:import|from)\s.*\b(?:torch|transformers|trl|peft|accelerate|scipy)\b", re.MULTILINE)
_NEEDS_DATASETS = re.compile(rb"\b(?:datasets|numpy|pandas|pyarrow|huggingface_hub|yaml)\b")
_FOR_THE_HUB = ("HF_TOKEN", "HF_TOKEN_PATH")


def _locks(name: TaskName, loads_data: bool) -> list[str]:
    """The least that it needs, out of what a node has."""
    script = Path(name.source).read_bytes() if name.kind == "script" else b""
    if _NEEDS_TORCH.search(script):
        return [ALL_BUILDS[0], *name.entry.locks]
    return ["tasks", *name.entry.locks, *["datasets"] * bool(loads_data or _NEEDS_DATASETS.search(script))]


def _require_files(name: TaskName) -> None:
    for path in map(Path, name.files):
        if not path.is_file():
            raise BadInput(f"--task: there is no file {path}")
        if name.kind == "script" and path.stat().st_size > _LONGEST_SCRIPT:
            raise BadInput(f"--task: {path} is larger than the limit of 1 MiB; have it read its problems from a file")


def _program(
    store: Store, name: TaskName, module: str, loads_data: bool, say: Say, folder: Path | None = None
) -> contextlib.AbstractContextManager[Ask]:
    hub = {variable: os.environ[variable] for variable in _FOR_THE_HUB if variable in os.environ and not folder}
    hub["HF_HUB_OFFLINE"] = os.environ.get("HF_HUB_OFFLINE", "0")
    return Workbench(store, say).program(_locks(name, loads_data), module, hub, folder)


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def prepare(store: Store, task: str, before: str | None, say: Say) -> tuple[str, str | None]:
    """The task's name for the nodes, and a note on its problems. Hub data from `before` is not fetched again."""
    name = TaskName.parse(task)
    if name.entry.source == "generated":
        return task, None
    old = TaskName.parse(before or task)
    is_unchanged = before and replace(old, digest="") == name and not name.files
    if is_unchanged and (name.is_served or (store.paths.tasks / old.digest).is_dir()):
        return str(old), None
    _require_files(name)
    store.paths.tasks.mkdir(exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=store.paths.tasks, prefix="draft-") as drafts:
            prepared = _run(store, name, draft := Path(drafts, "first"), say)
            if name.is_served:
                return task, None
            # Without its folder, a file is the same task wherever it is moved, and tells a host nothing of the user.
            sources = [f"/{Path(one).name}" if one in name.files else one for one in name.sources]
            listed = TaskName(name.kind, "|".join(sources), _digest(draft))
            if not (folder := store.paths.tasks / listed.digest).is_dir():
                if name.kind == "script":
                    _check_script(store, replace(name, digest=listed.digest), draft, say)
                for path in draft.iterdir():
                    flush_to_disk(path)
                draft.rename(folder)
    except BadInput as error:
        raise BadInput(f"--task {name.title}: {error}") from error
    dropped = ", ".join(f"{count} {reason}" for reason, count in prepared.dropped.items())
    note = f"{name.title} has {units.count(prepared.problems, 'problem')}, {prepared.held_out} of them held out"
    return str(listed), note + (f"; rows dropped: {dropped}" if dropped else "")


def _run(store: Store, name: TaskName, folder: Path, say: Say, is_isolated: bool = False) -> Prepared:
    folder.mkdir(exist_ok=True)
    from_hub = name.entry.source == "listed" and (not name.sources or name.files != name.sources)
    loads_data = from_hub or any(file.lower().endswith(".parquet") for file in name.files)
    with _program(store, name, "preparing", loads_data, say, folder if is_isolated else None) as ask:
        say(f"loading {name.title} from the Hub" if from_hub else f"checking {name.title}")
        return Prepared.model_validate_json(ask(Preparation(task=str(name), folder=folder), say))


def _check_script(store: Store, listed: TaskName, draft: Path, say: Say) -> None:
    _run(store, replace(listed, digest=""), again := draft.with_name("second"), say)
    if _digest(again) != listed.digest:
        raise BadInput("its problems differ from one time to the next, so each `up` would start anew; seed them")
    try:
        _run(store, listed, again, say, is_isolated=True)
    except BadInput as error:
        raise BadInput(f"{error} (it was tried as on a host, which gets only this file and its problems)") from error


def files_to_upload(store: Store, name: TaskName) -> dict[str, Path]:
    if not (folder := store.paths.tasks / name.digest).is_dir():
        raise FleetError(f"the problems of {name.title} are gone from {folder}; `fleet up` lists them again")
    return {path.name: path for path in folder.iterdir()}


def score(store: Store, task: str, file: Path, say: Say) -> list[Score]:
    try:
        name = task_names.read(task)
    except ValueError as error:
        raise BadInput(f"task {task!r}: {error}") from error
    if name.kind == "codezero-judged":
        raise BadInput("codezero-judged is scored by a node's model; `fleet task score code` runs the tests instead")
    _require_files(name)
    with _program(store, name, "scoring", file.suffix.lower() == ".parquet", say) as ask:
        return TypeAdapter(list[Score]).validate_json(ask(Scoring(task=str(name), file=file), say))
