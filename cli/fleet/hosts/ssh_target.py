"""How to reach a host over SSH: the user's configuration as OpenSSH reads it, the keys to try, and the host's key."""

import contextlib
import os
import pwd
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey
from paramiko.pkey import UnknownKeyType

from fleet.assets import digest
from fleet.errors import FleetError, HostError
from fleet.settings import Address
from fleet_node.contract.files import write_atomically

PIN_NAME = "fleet-host"
SSH_ROOT = '"$HOME"/.fleet'
ONLY_SHARED = {"ControlMaster": "no", "ProxyCommand": "false"}
"""Without these, ssh would open a connection of its own whenever the shared one fails."""


def _openssh(*command: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    except FileNotFoundError as error:
        raise FleetError(f"{command[0]} is not installed on this machine; install the OpenSSH client") from error


def config_options() -> list[str]:
    """OpenSSH finds the home folder in the password file. fleet, like most tools, goes by HOME."""
    config = Path.home() / ".ssh/config"
    with contextlib.suppress(KeyError):
        if Path(pwd.getpwuid(os.getuid()).pw_dir) == Path.home():
            return []
    return ["-F", str(config)] if config.is_file() else []


def as_options(options: dict[str, str]) -> list[str]:
    return [word for name, value in options.items() for word in ("-o", f"{name}={value}")]


@dataclass(frozen=True)
class Target:
    address: Address
    key: Path | None
    pins: Path
    rental: str | None
    """What tells this rental from others that have had its address."""
    options: dict[str, list[str]]
    socket: Path | None = None
    """Where its one connection is shared, if it takes only one."""

    @classmethod
    def resolve(cls, address: Address, key: Path | None, pins: Path, rental: str | None) -> "Target":
        given = (["-l", address.user] if address.user else []) + (["-p", str(address.port)] if address.port else [])
        result = _openssh("ssh", *config_options(), "-G", *given, "--", address.host)
        if result.returncode:
            raise HostError(f"ssh cannot read its configuration: {result.stderr.strip()}")
        options: dict[str, list[str]] = defaultdict(list)
        for line in result.stdout.splitlines():
            name, _, value = line.partition(" ")
            options[name].append(value)
        return cls(address, key, pins, rental, dict(options))

    def option(self, name: str) -> str:
        value = self.options.get(name, [""])[0]
        return "" if value == "none" else value

    @property
    def port(self) -> int:
        return int(self.option("port"))

    @property
    def known_as(self) -> str:
        return self.option("hostname") if self.port == 22 else f"[{self.option('hostname')}]:{self.port}"

    @property
    def pin(self) -> Path:
        """Where the host's key is kept from the first login on."""
        return self.pins / digest(self.rental or "", self.address.host, self.known_as)

    def proxy_command(self) -> list[str] | None:
        if jumps := self.option("proxyjump"):
            *earlier, last = jumps.split(",")
            through = ["-J", ",".join(earlier)] if earlier else []
            onward = ["-W", f"[{self.option('hostname')}]:{self.port}"]
            return ["ssh", *config_options(), "-o", "BatchMode=yes", *through, *onward, f"ssh://{last}"]
        command = self.option("proxycommand")
        return ["sh", "-c", f"exec {self._expand(command)}"] if command else None

    def openssh_arguments(self, known_hosts: Path) -> list[str]:
        """For `ssh` itself to use the same keys and pin. The first value of an option wins, so others go before."""
        options = {
            "HostKeyAlias": PIN_NAME,
            "UserKnownHostsFile": f'"{known_hosts}"',
            "GlobalKnownHostsFile": "/dev/null",
            "StrictHostKeyChecking": "yes",
            "HashKnownHosts": "no",
            "UpdateHostKeys": "no",
            "CheckHostIP": "no",
            "BatchMode": "yes",
            "ForwardAgent": "no",
            "ForwardX11": "no",
            "ClearAllForwardings": "yes",
            "RemoteCommand": "none",
            "ServerAliveInterval": "15",
        }
        # A key that only the agent can open is offered by name only if its public half lies beside it.
        if self.key and (self.socket or Path(f"{self.key}.pub").exists()):
            options["IdentitiesOnly"] = "yes"
        keys = [word for path in self.key_files() for word in ("-i", str(path))]
        return [*config_options(), *as_options(options), *keys]

    def openssh_command(self, known_hosts: Path, options: Sequence[str]) -> list[str]:
        where = ["-p", str(self.port), "-l", self.option("user"), "--", self.address.host]
        return ["ssh", *options, *self.openssh_arguments(known_hosts), *where]

    def login_keys(self, agent: paramiko.Agent) -> Iterator[paramiko.PKey]:
        """Named keys come first, because a server hangs up before it has heard all of a large agent."""
        held = list(agent.get_keys())
        for path in self.key_files():
            try:
                yield paramiko.PKey.from_path(path)
            except (OSError, ValueError, TypeError, paramiko.SSHException, UnknownKeyType):
                # It has a passphrase or lives in hardware, so only the agent can sign with it.
                public = [file.read_bytes() for file in (path, Path(f"{path}.pub")) if os.access(file, os.R_OK)]
                named = [key for key in held if any(key.get_base64().encode() in text for text in public)]
                yield from named or (held if self.key else [])
        if not self.key and self.option("identitiesonly") != "yes":
            yield from held

    def key_files(self) -> list[Path]:
        configured = [Path(self._expand(name)).expanduser() for name in self.options.get("identityfile", [])]
        return [path for path in ([self.key] if self.key else configured) if path.is_file()]

    def host_keys(self) -> tuple[list[paramiko.PKey], str]:
        """The keys that the host may show, and how to accept a new one."""
        name = self.option("hostkeyalias") or self.known_as
        files = {Path(file).expanduser() for file in self.option("userknownhostsfile").split()}
        for path in [] if self.rental else sorted({*files, Path.home() / ".ssh/known_hosts"}):
            if path.is_file() and (keys := _keys_in(_openssh("ssh-keygen", "-F", name, "-f", str(path)).stdout)):
                return keys, f"run ssh-keygen -R '{name}' and log in once with ssh"
        return _keys_in(self.pin.read_text() if self.pin.exists() else ""), f"delete {self.pin}"

    def remember(self, key: paramiko.PKey) -> None:
        line = f"{PIN_NAME} {key.get_name()} {key.get_base64()}\n"
        if not self.pin.exists() or self.pin.read_text() != line:
            self.pin.parent.mkdir(mode=0o700, exist_ok=True)
            write_atomically(self.pin, line.encode())

    def _expand(self, text: str) -> str:
        tokens = {"h": self.option("hostname"), "p": self.option("port"), "r": self.option("user")}
        for token, value in (tokens | {"n": self.address.host, "d": str(Path.home()), "%": "%"}).items():
            text = text.replace(f"%{token}", value)
        return text


def _keys_in(known_hosts: str) -> list[paramiko.PKey]:
    keys = []
    for line in known_hosts.splitlines():
        with contextlib.suppress(InvalidHostKey, paramiko.SSHException):
            if not line.startswith(("#", "@")) and (entry := HostKeyEntry.from_line(line)):
                keys.append(entry.key)
    return keys
