"""Runs one command there, on this terminal."""

import contextlib
import io
import json
import os
import secrets
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence

from fleet.environment import environment_without_secrets
from fleet.errors import BadInput, HostError
from fleet.hosts.link import at
from fleet.model import Host
from fleet.ops import accounts, tunnel
from fleet.ops.elsewhere.install import PROGRAM, install
from fleet.ops.elsewhere.luggage import Luggage
from fleet.ops.machine import Machine
from fleet.providers import PROVIDERS
from fleet.settings import Address
from fleet.store import elsewhere
from fleet.store.fleets import Store, every_store

_PASSED_ON = (
    *(
        "HF_TOKEN",
        "HF_ENDPOINT",
        "FLEET_NOTIFY",
        "FLEET_PASSPHRASE",
        "FLEET_RPC_URL",
        "FLEET_CONTRACT",
        "NO_COLOR",
        "FORCE_COLOR",
    ),
    *(f"WANDB_{name}" for name in ("API_KEY", "MODE", "ENTITY", "PROJECT", "BASE_URL")),
)
_MARKER = b"fleet-command-begins\n"


def _own_machine(name: str) -> Host:
    try:
        address = Address.parse(name)
    except ValueError as error:
        raise BadInput(f"--on {name!r}: {error}") from error
    rented = (host for store in every_store() for host in store.hosts.all() if host.rental)
    if any(
        one.address and (one.address.host, one.address.port) == (address.host, address.port or 22) for one in rented
    ):
        raise BadInput(f"--on {name} is a rental, and your keys go only to a machine of your own")
    return Host(name=name, provider="ssh", address=address)


def _variables() -> dict[str, str]:
    variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    if (
        os.environ.get("HF_TOKEN_PATH") == os.devnull
    ):  # a .env has named the Hub, which gets no stored token there either
        variables["HF_TOKEN_PATH"] = os.devnull
    for name, kind in PROVIDERS.items():
        url, key = accounts.find_key(name)
        if key:
            variables[kind.key_variables[0]] = key
        if key or url != kind.default_url:
            variables[kind.url_variables[0]] = url
    return variables


class Errand:
    def __init__(self, machine: Machine, words: Sequence[str], debug: bool) -> None:
        self._machine, self._link, self._debug = machine, machine.link, debug
        self._work = f"work/{secrets.token_hex(8)}"
        # What a command that was killed left behind may hold keys.
        tidy = f"find {at('work')} -mindepth 1 -maxdepth 1 -mmin +600 -exec rm -rf {{}} + 2>/dev/null || :"
        self.luggage = Luggage(words, self._link, self._link.run(f'{tidy}; printf %s "$root"'), self._work)

    def run(self, warn: Callable[[str], None]) -> int:
        luggage, interrupt = self.luggage, 'kill -INT "$(cat pid)" || :'
        needs_terminal = sys.stdout.isatty() or luggage.words[0] == "login"
        with_terminal = sys.stdin.isatty() and needs_terminal and luggage.home is None
        try:
            with self._last_stretch_of_a_tunnel(warn):
                self._link.put(self._work, luggage.beside | {"run.key": self._script(with_terminal).encode()})
                code, said = self._attend(with_terminal)
            interrupt = ""
            if code == 0 and luggage.home:
                luggage.bring_back()
                here = json.dumps(str(luggage.home))[1:-1] if "--json" in luggage.words else str(luggage.home)
                sys.stdout.buffer.write(said.replace(luggage.outbox.encode(), here.encode()))
            return code if code >= 0 else 128 - code
        finally:
            with contextlib.suppress(HostError):
                self._link.run(f"cd {at(self._work)}\n{interrupt}\nrm -rf {at(self._work)}", seconds=5)

    def _last_stretch_of_a_tunnel(self, warn: Callable[[str], None]) -> contextlib.AbstractContextManager[object]:
        """The command opens a port there, and the port of the same number here leads to it."""
        words = self.luggage.words
        ports = [n for n, word in enumerate(words) if tunnel.PORTS.fullmatch(word) and words[n - 1] != "--name"]
        if words[0] != "tunnel":
            return contextlib.nullcontext()
        if not ports:
            raise BadInput("with --on, name the port, as in `fleet tunnel node-1 3000`; `fleet status` shows it")
        listener, remote = tunnel.listen_for(words[ports[-1]])
        words[ports[-1]] = f"{(port := listener.getsockname()[1])}:{remote}"
        return tunnel.Tunnel(self._machine.store, self._machine.host, listener, port, warn)

    def _script(self, with_terminal: bool) -> str:
        """A file, so that no key is on a command line. Its name makes it private, and it removes itself."""
        lines = [
            f"root={self._link.root}; cd {at(self._work)} || exit; rm run.key; echo $$ >pid",
            *(f"export {name}={shlex.quote(value)}" for name, value in (_variables() | {"FLEET_ON": ""}).items()),
            "" if with_terminal else f"echo {_MARKER.decode()}",
            f"exec {at(PROGRAM)} {'--debug ' * self._debug}{shlex.join(self.luggage.words)}\n",
        ]
        return "\n".join(lines)

    def _attend(self, with_terminal: bool) -> tuple[int, bytes]:
        """The exit code, and the output if it names files that have yet to come back."""
        login, said = self._link.login(f"sh .fleet/{self._work}/run.key", with_terminal), b""
        output = None if with_terminal else subprocess.PIPE
        with subprocess.Popen(login.words, stdout=output, env=environment_without_secrets()) as ssh:
            # The marker ends the login shell's banner.
            if isinstance(ssh.stdout, io.BufferedReader) and any(line.endswith(_MARKER) for line in ssh.stdout):
                said = ssh.stdout.read() if self.luggage.home else b""
                while chunk := ssh.stdout.read1():
                    sys.stdout.buffer.write(chunk)
                    sys.stdout.flush()
        return ssh.returncode, said


@contextlib.contextmanager
def errand(
    name: str, words: Sequence[str], debug: bool, say: Callable[[str], None], agree: Callable[[str], None]
) -> Iterator[Errand]:
    """With fleet installed there, and the files that the command reads."""
    try:
        with Machine(Store("default"), _own_machine(name)) as machine:
            install(machine, say, agree)
            elsewhere.remember(name)
            (ready := Errand(machine, words, debug)).luggage.pack(say)
            yield ready
    except HostError as error:
        raise HostError(f"--on {name}: {error}") from error
