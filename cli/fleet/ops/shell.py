"""The user's own commands on the fleet's hosts."""

import functools
import queue
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fleet.environment import environment_without_secrets
from fleet.errors import FleetError
from fleet.hosts.link import CHUNK_BYTES, lines_of
from fleet.model import Host
from fleet.ops.machine import Machine
from fleet.ops.parallel import in_background
from fleet.store.fleets import Store

NOT_REACHED = 255
"""The exit code that ssh gives."""
# Without a terminal, nothing else would end the command when its caller is gone.
_UNTIL_HUNG_UP = """
    exec 3<&0 </dev/null 2>&1
    {{ read -r _ <&3 || kill 0; }} >/dev/null 2>&1 &
    trap "kill $!" EXIT
    sh -c {script} 3<&-
"""


@dataclass(frozen=True)
class Output:
    host: str
    text: str


@dataclass(frozen=True)
class Ending:
    host: str
    exit_code: int
    error: str | None = None
    """Why the command was not run, or not seen to end."""


def as_script(words: Sequence[str]) -> str:
    """One word is a line of shell. Several are a program and its arguments."""
    return words[0] if len(words) == 1 else shlex.join(words)


def log_in(store: Store, host: Host, words: Sequence[str], with_terminal: bool) -> int:
    with Machine(store, host) as machine:
        login = machine.link.login(as_script(words) if words else None, with_terminal)
    code = subprocess.call(login.words, cwd=login.folder, env=environment_without_secrets())
    return code if code >= 0 else 128 - code


def run_on_all(store: Store, hosts: Sequence[Host], words: Sequence[str]) -> Iterator[Output | Ending]:
    """Lines are mixed as they arrive."""
    events: queue.Queue[Output | Ending] = queue.Queue(maxsize=1000)
    script = _UNTIL_HUNG_UP.format(script=shlex.quote(as_script(words)))

    def run(host: Host) -> None:
        ending = Ending(host.name, NOT_REACHED, "an unexpected error")
        try:
            with Machine(store, host) as machine, machine.link.open(script, silence=None) as command:
                for line in lines_of(iter(lambda: command.read(CHUNK_BYTES), b"")):
                    events.put(Output(host.name, line))
                ending = Ending(host.name, command.exit_code())
        except FleetError as error:
            ending = Ending(host.name, NOT_REACHED, str(error))
        finally:
            events.put(ending)

    running = [in_background(functools.partial(run, host)) for host in hosts]
    for _ in hosts:
        while isinstance(event := events.get(), Output):
            yield event
        yield event
    for future in running:
        future.result()
