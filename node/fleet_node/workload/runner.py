"""A copy's life: set up, put the kept files back, run, end all that it started, wait, and again."""

import contextlib
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fleet_node.contract import files
from fleet_node.contract.program import BUNDLES, DESCRIPTION, KEPT, UPLOADS, CopySpec, Program
from fleet_node.contract.status import START_SECONDS, ProgramStatus
from fleet_node.reporter import Reporter
from fleet_node.workload import keeping, terminal
from fleet_node.workload.reader import Reader
from fleet_node.workload.terminal import Terminal

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS, CALM_SECONDS = 1.0, 60.0, 600.0
STEADY_SECONDS = 5.0
FIRST_PROGRESS_SECONDS = 1800.0
"""Time for a login, before the program has ever shown progress on this host."""
_TICK_SECONDS = 0.1
_HOPELESS_STARTS, _CANNOT_RUN = 10, (126, 127)


class Runner:
    def __init__(self, folder: Path, should_stop: Callable[[], bool]) -> None:
        self._folder, self._work, self._should_stop = folder, folder / "work", should_stop
        self._spec = spec = CopySpec.model_validate_json((folder / files.SPEC).read_bytes())
        self._bundle = folder / BUNDLES / spec.bundle
        self._program = Program.model_validate_json((self._bundle / DESCRIPTION).read_bytes())
        self._kept = keeping.Keeping(folder / KEPT, self._work, self._program.keep)
        self._reporter = Reporter(folder, spec)
        self._last_line, self._failed_starts, self._mirror_due = "", 0, 0.0

    @property
    def _status(self) -> ProgramStatus:
        return self._reporter.status.program or ProgramStatus()

    def _note(self, **changes: Any) -> None:
        self._reporter.note(program=self._status.but(**changes))

    def run(self) -> None:
        terminal.adopt_orphans()
        terminal.end_offspring(self._folder, lambda: time.sleep(_TICK_SECONDS))
        pause = FIRST_PAUSE_SECONDS
        while not self._should_stop():
            began = time.monotonic()
            try:
                ending = self._set_up() or self._run_once()
            except OSError as error:
                self._reporter.note(error=(ending := f"could not be started: {error}"[:400]))
            if self._should_stop():
                break
            pause = FIRST_PAUSE_SECONDS if time.monotonic() - began > CALM_SECONDS else pause
            print(f"fleet: it {ending}; the next start is in {pause:.0f}s", flush=True)
            self._note(last_end=ending[:500], state="starting" if self._status.state == "starting" else "restarting")
            self._reporter.report()
            until, pause = time.monotonic() + pause, min(2 * pause, LONGEST_PAUSE_SECONDS)
            while time.monotonic() < until and not self._should_stop():
                time.sleep(_TICK_SECONDS)
            self._reporter.note(starts=self._reporter.status.starts + 1, started_at=time.time())
        self._reporter.report()

    def _environment(self) -> dict[str, str]:
        """Nothing of the runner's own Python shows through."""
        spec, ours = self._spec, str(Path(sys.executable).parent)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("SUPERVISOR_")}
        search = [one for one in environment.get("PATH", os.defpath).split(os.pathsep) if one != ours]
        environment.pop("PYTHONPATH", None)
        environment |= {"PATH": os.pathsep.join(search), "TERM": "xterm", "FLEET_NODE": spec.name}
        environment |= {"FLEET_COPY": str(spec.index), "FLEET_PORTS": " ".join(map(str, spec.ports))}
        environment |= {"PORT": str(spec.ports[0])} if spec.ports else {}
        return environment | self._program.env | {terminal.MARK: str(self._folder)}

    def _set_up(self) -> str | None:
        """Once for each host, and again when its commands or files change. Returns what went wrong."""
        marker = self._folder / "set-up"
        if marker.exists() and marker.read_text() == self._spec.setup:
            return None
        # From an empty folder, so that a second `git clone` meets no first one.
        if marker.exists() and self._work.exists():
            keeping.remove(before := self._work.with_suffix(".before"))
            self._work.rename(before)
        marker.unlink(missing_ok=True)
        keeping.remove(self._work)
        self._work.mkdir(exist_ok=True)
        if (self._bundle / UPLOADS).is_dir():
            shutil.copytree(self._bundle / UPLOADS, self._work, dirs_exist_ok=True)
        if self._program.setup:
            began, reader = time.monotonic(), Reader(Program(run="", answers=self._program.answers))
            script = "\n(exit $?)\n".join(self._program.setup)  # -e alone lets a failed `a && b` pass
            with self._started(script, reader, mirrors=False) as attend:
                while (code := attend()) is None and not self._should_stop():
                    if time.monotonic() - began > START_SECONDS:
                        break
            if code != 0:
                ending = f"failed in its setup, which {'did not end' if code is None else _ended(code)}"
                self._reporter.note(error=f"it {ending}: {self._last_line}")
                return ending
        self._kept.put_back(over_others=True)
        marker.write_text(self._spec.setup)
        self._reporter.note(error=None)
        return None

    def _run_once(self) -> str:
        program, reader = self._program, Reader(self._program)
        self._mirror()
        for _, path in [found for pattern in program.clear for found in keeping.matches(self._work, pattern)]:
            with contextlib.suppress(OSError):  # it may be another user's
                keeping.remove(path)
        self._kept.put_back(over_others=False)
        if program.identity:
            keeping.place(
                self._work / Path(program.identity).expanduser(), (self._folder / files.IDENTITY).read_bytes()
            )
        began = advanced_at = time.monotonic()
        advances_before, code, ending = self._status.advances, None, None
        with self._started(program.run, reader, mirrors=True) as attend:
            while not (ending or self._should_stop()):
                code, now = attend(), time.monotonic()
                advances = advances_before + reader.advances
                advanced_at = now if advances > self._status.advances else advanced_at
                self._note(advances=advances, numbers=self._status.numbers | reader.numbers)
                if reader.advances or code == 0 or (code is None and now - began > STEADY_SECONDS):
                    self._failed_starts = 0
                    self._note(state="running")
                    self._reporter.note(error=None)
                patience = program.stall_after if advances else max(program.stall_after, FIRST_PROGRESS_SECONDS)
                if reader.fatal_line:
                    ending = f"logged {reader.fatal_line[:300]!r}"
                elif code is not None:
                    ending = _ended(code)
                elif program.progress and now - advanced_at > patience:
                    ending = f"showed no progress for {patience:.0f}s"
        self._failed_starts += self._status.state != "running"
        if self._failed_starts >= (2 if code in _CANNOT_RUN else _HOPELESS_STARTS):
            self._reporter.note(error=f"it {ending} at once, {self._failed_starts} times over: {self._last_line}")
        return ending or "was stopped"

    @contextlib.contextmanager
    def _started(self, command: str, reader: Reader, mirrors: bool) -> Iterator[Callable[[], int | None]]:
        """Yields what to call again and again: it takes in the output, and returns the exit code once there is one."""
        process, heard_at, reap_due = Terminal(command, self._work, self._environment()), time.monotonic(), 0.0

        def take_in(seconds: float) -> bool:
            nonlocal heard_at
            if output := process.read(seconds):
                heard_at = time.monotonic()
                if (reply := reader.reply_to(output)) is not None:
                    process.type(reply)
                    output += "\n"  # as its echo would have ended the line
            if lines := reader.lines(output, is_paused=not (seconds or output) or time.monotonic() - heard_at > 1):
                self._last_line = lines[-1][:300]
                print(*lines, sep="\n", flush=True)
            if mirrors and (time.monotonic() >= self._mirror_due or not (seconds or output)):
                self._mirror()
            return bool(output)

        def attend() -> int | None:
            nonlocal reap_due
            take_in(_TICK_SECONDS)
            if time.monotonic() >= reap_due:
                reap_due = time.monotonic() + 1
                terminal.note_offspring(self._folder)
                terminal.reap_orphans(but=process.pid)
            if (code := process.exit_code()) is not None:
                for _ in range(64):  # what it wrote last; a child that lives on may write for ever
                    if not take_in(0):
                        break
            return code

        try:
            yield attend
        finally:
            terminal.end_offspring(self._folder, attend)
            process.close()
            terminal.reap_orphans(but=None)

    def _mirror(self) -> None:
        began = time.monotonic()
        self._kept.mirror()
        self._mirror_due = began + min(2, max(_TICK_SECONDS, 20 * (time.monotonic() - began)))
        self._note(kept=self._kept.digest, warning=self._kept.left_out)


def _ended(code: int) -> str:
    return f"exited with {code}" if code >= 0 else f"was ended by signal {-code}"
