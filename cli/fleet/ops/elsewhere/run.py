"""Runs one command there, on this terminal."""

import contextlib
import io
import json
import os
import secrets
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence

from fleet.config import environment_without_secrets
from fleet.errors import BadInput, HostError
from fleet.hosts.link import Link, at
from fleet.model import Host
from fleet.ops import accounts
from fleet.ops.elsewhere.install import PROGRAM, install
from fleet.ops.elsewhere.luggage import Luggage
from fleet.ops.machine import Machine
from fleet.providers import PROVIDERS
from fleet.settings import Address
from fleet.store import elsewhere
from fleet.store.fleets import Store, every_store

_PASSED_ON = ("HF_TOKEN", "HF_ENDPOINT", "FLEET_NOTIFY", "NO_COLOR", "FORCE_COLOR")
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
    for name, kind in PROVIDERS.items():
        url, key = accounts.find_key(name)
        if key:
            variables[kind.key_variables[0]] = key
        if key or url != kind.default_url:
            variables[kind.url_variables[0]] = url
    return variables


class Errand(contextlib.AbstractContextManager["Errand"]):
    """A command that is ready there."""

    def __init__(
        self, name: str, words: Sequence[str], debug: bool, say: Callable[[str], None], agree: Callable[[str], None]
    ) -> None:
        self._debug, self._work = debug, f"work/{secrets.token_hex(8)}"
        self._link: Link | None = None
        try:
            self._link = link = (machine := Machine(Store("default"), _own_machine(name))).link
            install(machine, say, agree)
            elsewhere.remember(name)
            # What an interrupted command left behind may hold keys.
            leftovers = f"find {at('work')} -mindepth 1 -maxdepth 1 -mmin +600 -exec rm -rf {{}} + 2>/dev/null || :"
            self._luggage = Luggage(words, link, link.run(f'{leftovers}; printf %s "$root"'), self._work)
            self._luggage.pack(say)
            self._with_terminal = sys.stdin.isatty() and sys.stdout.isatty() and self._luggage.home is None
            link.put(self._work, self._luggage.beside | {"run.key": self._script().encode()})
        except HostError as error:
            self.__exit__()
            raise HostError(f"--on {name}: {error}") from error

    def __exit__(self, *_: object) -> None:
        if self._link:
            with contextlib.closing(self._link), contextlib.suppress(HostError):
                self._link.run(f"rm -rf {at(self._work)}", seconds=5)

    def _script(self) -> str:
        """A file, so that no key is on a command line. Its name makes it private, and it removes itself."""
        assert self._link
        lines = [
            f"root={self._link.root}; cd {at(self._work)} || exit; rm run.key",
            *(f"export {name}={shlex.quote(value)}" for name, value in (_variables() | {"FLEET_ON": ""}).items()),
            "" if self._with_terminal else f"echo {_MARKER.decode()}",
            f"exec {at(PROGRAM)} {'--debug ' * self._debug}{shlex.join(self._luggage.words)}\n",
        ]
        return "\n".join(lines)

    def run(self) -> int:
        assert self._link
        login, luggage = self._link.login(f"sh .fleet/{self._work}/run.key", self._with_terminal), self._luggage
        output = None if self._with_terminal else subprocess.PIPE
        with subprocess.Popen(login.words, stdout=output, env=environment_without_secrets()) as ssh:
            said = b""
            if isinstance(ssh.stdout, io.BufferedReader) and any(
                line.endswith(_MARKER) for line in ssh.stdout
            ):  # past the login shell's banner
                if luggage.home:
                    said = ssh.stdout.read()
                while chunk := ssh.stdout.read1():
                    sys.stdout.buffer.write(chunk)
                    sys.stdout.flush()
        if ssh.returncode == 0 and luggage.home:
            luggage.bring_back()
            here = json.dumps(str(luggage.home))[1:-1] if "--json" in luggage.words else str(luggage.home)
            sys.stdout.buffer.write(said.replace(luggage.outbox.encode(), here.encode()))
        return ssh.returncode if ssh.returncode >= 0 else 128 - ssh.returncode
