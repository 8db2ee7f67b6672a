"""Runs the node's code on this machine, in environments that uv builds on first use."""

import contextlib
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from filelock import FileLock

from fleet import assets, units
from fleet.environment import environment_without_secrets
from fleet.errors import BadInput, FleetError, HostError
from fleet.hosts import probe
from fleet.hosts.local import LocalLink
from fleet.model import Facts
from fleet.ops import models
from fleet.ops.prepare import code_folder
from fleet.ops.results.runs import Saved
from fleet.plan import hardware, sizing
from fleet.plan.placing import Job
from fleet.settings import Settings
from fleet.store.fleets import Store
from fleet_node.contract.catalogue import TASKS_VARIABLE, entry_of
from fleet_node.contract.jobs import Event, Installation, Trained
from fleet_node.contract.spec import Size
from fleet_node.contract.value import Value

Say = Callable[[str], None]
Ask = Callable[[Value, Say], str]
"""Takes a job and what to do with its words, and returns its result."""
_INSTALL_SECONDS = 45 * 60


def require_disk(folder: Path, needed_mib: float, what: str) -> None:
    there = next(one for one in (folder.absolute(), *folder.absolute().parents) if one.exists())
    if (free := shutil.disk_usage(there).free / 2**20) < needed_mib:
        raise FleetError(f"{what} needs {units.gib(needed_mib)} of disk, and {there} has {units.gib(free)}; free some")


class Workbench:
    def __init__(self, store: Store, say: Say) -> None:
        self._store, self._say, self._root = store, say, store.paths.local_host
        self._link = LocalLink(self._root)

    def facts(self) -> Facts:
        """Its RAM is what can be had now."""
        facts, vitals = probe.read_facts(self._link, is_local=True), probe.read_vitals(self._link, "local", None)
        return facts.but(ram_mib=min(facts.ram_mib, vitals.ram_free_mib or facts.ram_mib))

    def trained(self, saved: Saved) -> Trained:
        run = saved.of.record.run
        if not (base := self._root / "models" / run.weights.revision).is_dir():  # a local node's copy
            self._say(f"fetching {run.weights.name}")
            if models.is_folder(run.weights.name):
                base = models.unchanged_folder(run.weights, self._store.fleet().base)
            else:
                if cache := models.cache_that_lacks(run.weights):
                    require_disk(cache, sizing.download_mib(saved.of.record.shape), run.weights.name)
                base = models.files_to_upload(run.weights)["config.json"].parent
        return Trained(run=run, step=saved.manifest.progress.step, base=base, adapter=saved.folder)

    @contextlib.contextmanager
    def with_torch(self, module: str, saved: Saved) -> Iterator[tuple[Ask, Trained, Size]]:
        """On a card of this machine's that has room for the model, or else on its CPU."""
        facts, record, job = self.facts(), saved.of.record, Job(Settings(), None)
        cards = [card for card in facts.cards if not hardware.card_fault(card, facts.driver_major)]
        slots = [*job.slots(cards, 0, facts.ram_mib), *job.slots([], 1, facts.ram_mib)]
        training = entry_of(record.run.task).training
        for slot in (slot.but(cpu_has_bf16=facts.cpu_has_bf16) for slot in slots):
            if size := sizing.best_fit(record.shape, record.run.lora, training, slot):
                break
        else:
            raise FleetError(f"{record.run.weights.name} does not fit this machine's free memory; try `fleet export`")
        build = (hardware.torch_builds(facts.driver_major, cards) or hardware.ALL_BUILDS)[0]
        locks = [build, *entry_of(record.run.task).locks, *["4bit"] * size.four_bit]
        model, python = self.trained(saved), self._python(assets.environment_name(build), locks)
        with self._program(python, module, {"CUDA_VISIBLE_DEVICES": slot.card.uuid if slot.card else ""}) as ask:
            yield ask, model, size

    def program(
        self, locks: Sequence[str], module: str, variables: Mapping[str, str] | None = None, folder: Path | None = None
    ) -> contextlib.AbstractContextManager[Ask]:
        """It runs in `folder`. If the first lock is a torch build, the environment is that of a local node."""
        pins = [(assets.ROOT / f"node/locks/{lock}.txt").read_bytes() for lock in locks]
        is_nodes = locks[0] in hardware.ALL_BUILDS
        name = assets.environment_name(locks[0]) if is_nodes else f"{locks[0]}-{assets.digest(*pins)}"
        return self._program(self._python(name, locks), module, variables or {}, folder)

    def llama_program(self, name: str) -> str:
        """The user's own if it is on the PATH."""
        if found := shutil.which(name):
            return found
        folder = (self._root / "envs").resolve() / "llama.cpp"
        with FileLock(folder.with_name("llama.cpp.lock")):
            if not (folder / "installed").exists():
                with self.program(["export"], "llama") as ask:
                    self._say("installing llama.cpp from conda-forge")
                    try:
                        ask(Installation(folder=folder), self._say)
                    except FleetError as error:
                        raise FleetError(f"llama.cpp was not installed ({error}); put {name} on the PATH") from error
                (folder / "installed").touch()
        return str(folder / "bin" / name)

    def _python(self, name: str, locks: Sequence[str]) -> Path:
        folder = self._root / "envs" / name
        with FileLock(folder.with_name(f"{name}.lock")):
            if not all(path.exists() for path in [folder / "bin/python", *(folder / "installed" / n for n in locks)]):
                self._say("installing packages, once")
                try:
                    words = ["sh", str(assets.ROOT / "node/install.sh"), str(folder), *locks]
                    self._link.run(f"exec {shlex.join(words)}", _INSTALL_SECONDS)
                except HostError as error:
                    raise FleetError(f"the packages could not be installed in {folder}: {error}") from error
        return folder / "bin/python"

    @contextlib.contextmanager
    def _program(
        self, python: Path, module: str, variables: Mapping[str, str], folder: Path | None = None
    ) -> Iterator[Ask]:
        if not (code := self._root / code_folder()).is_dir():
            self._link.put(code_folder(), assets.node_files())
        folders = {"PYTHONPATH": str(code), TASKS_VARIABLE: str(self._store.paths.tasks)}
        environment = environment_without_secrets() | folders | {"HF_HUB_OFFLINE": "1", **variables}
        ours, theirs = os.pipe()
        command = [str(python), "-P", "-m", f"fleet_node.results.{module}", str(theirs)]
        with (
            os.fdopen(ours, "rb") as events,
            tempfile.TemporaryFile() as log,
            subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=environment,
                cwd=folder,
                bufsize=0,
                pass_fds=[theirs],
            ) as process,
        ):
            os.close(theirs)

            def ask(job: Value, say: Say) -> str:
                assert process.stdin
                with contextlib.suppress(BrokenPipeError):
                    process.stdin.write(job.model_dump_json().encode() + b"\n")
                for event in map(Event.model_validate_json, events):
                    if event.error:
                        raise (BadInput if event.is_bad_input else FleetError)(event.error)
                    if event.text is None:
                        return event.result or ""
                    say(event.text)
                code, _ = process.wait(), log.seek(0)
                cause = "was killed, perhaps for lack of RAM" if code < 0 else "failed"
                raise FleetError(f"the {module} program {cause}: {log.read()[-600:].decode(errors='replace').strip()}")

            try:
                yield ask
            except BaseException:
                process.kill()
                raise
