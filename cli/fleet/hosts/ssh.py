"""The link to a host over one SSH connection. It needs no SFTP."""

import contextlib
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator

import fabric
import paramiko
from paramiko.auth_strategy import AuthSource, AuthStrategy, InMemoryPrivateKey

from fleet.environment import environment_without_secrets
from fleet.errors import HostError, LoginRefused, Unreachable
from fleet.hosts.link import CHUNK_BYTES, Link, Login, Pipe, Shell, hang_up
from fleet.hosts.local import Child
from fleet.hosts.ssh_target import SSH_ROOT, Target

logging.getLogger("paramiko").setLevel(logging.CRITICAL)  # or it prints tracebacks from its own thread
_IDLE_SECONDS = 3.0  # paramiko would wake ten times a second for each host
_FAILURES = (paramiko.SSHException, OSError, EOFError)


class _Keys(AuthStrategy):
    def __init__(self, target: Target, agent: paramiko.Agent) -> None:
        super().__init__(paramiko.SSHConfig())
        self._target, self._agent = target, agent

    def get_sources(self) -> Iterator[AuthSource]:
        for key in self._target.login_keys(self._agent):
            yield InMemoryPrivateKey(self._target.option("user"), key)


class _EveryChannel(dict[int, bool]):
    """paramiko keeps the number of each channel that it has ever had, only to ignore late messages for it."""

    def __setitem__(self, number: int, is_seen: bool) -> None:
        pass

    def __contains__(self, number: object) -> bool:
        return True


def public_key(target: Target) -> str | None:
    """The first that a login would try, as a line of authorized_keys."""
    with contextlib.closing(paramiko.Agent()) as agent:
        key = next(target.login_keys(agent), None)
        return None if key is None else f"{key.get_name()} {key.get_base64()}"


class SshLink(Link):
    root = SSH_ROOT

    def __init__(self, target: Target, seconds: float) -> None:
        self.target, self.hostname = target, target.option("hostname")
        self._seconds = seconds
        self._socket: socket.socket | None = None
        self._handlers: dict[int, Callable[[Pipe], None]] = {}
        self._requesting = threading.Lock()
        proxy = target.proxy_command()
        self._proxy = Child(proxy, environment_without_secrets()) if proxy else None
        self._connection = fabric.Connection(
            target.option("hostname"),
            user=target.option("user"),
            port=target.port,
            config=fabric.Config(lazy=True),
            connect_timeout=seconds,
        )
        try:
            self._transport = self._log_in()
        except BaseException:
            self.close()
            raise
        target.remember(self._transport.get_remote_server_key())
        self._transport.channels_seen = _EveryChannel()  # a watcher opens one with each poll, for weeks
        self._transport.set_keepalive(15)
        self._transport.sock.settimeout(_IDLE_SECONDS)

    def _log_in(self) -> paramiko.Transport:
        known, how_to_accept = self.target.host_keys()
        for key in known:
            self._connection.client.get_host_keys().add(self.target.known_as, key.get_name(), key)
        try:
            with contextlib.closing(paramiko.Agent()) as agent:
                self._socket = self._proxy.socket if self._proxy else self._dial_sshd()
                self._connection.connect_kwargs = {
                    "auth_strategy": _Keys(self.target, agent),
                    "sock": self._socket,
                    "banner_timeout": self._seconds,
                    "auth_timeout": 30,
                }
                self._connection.open()
        except paramiko.BadHostKeyException as error:
            raise LoginRefused(f"its host key has changed; if the machine was rebuilt, {how_to_accept}") from error
        except paramiko.AuthenticationException as error:
            tried = ", ".join(map(str, self.target.key_files())) or "no key file was found"
            remedy = "add the public key to the provider's account" if self.target.rental else "use ssh-copy-id"
            raise LoginRefused(
                f"it refused the SSH key for {self.target.option('user')} ({tried}); {remedy}, name another key "
                "with --ssh-key, or load one that has a passphrase with ssh-add"
            ) from error
        except _FAILURES as error:
            cause = self._cause(error)
            raise Unreachable(f"cannot reach {self.target.known_as}: {cause}; check its address and sshd") from error
        transport: paramiko.Transport = self._connection.transport
        return transport

    def _dial_sshd(self) -> socket.socket:
        connection = socket.create_connection((self.hostname, self.target.port), self._seconds)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each small request may wait 40 ms
        return connection

    def _cause(self, error: BaseException) -> str:
        if self._proxy:
            self._proxy.stop()
            if said := self._proxy.ending()[1].decode(errors="replace").strip():
                return f"its proxy said: {said[-300:]}"
        return getattr(error, "strerror", None) or str(error) or "the connection was closed"

    def _session(self) -> paramiko.Channel:
        """sshd allows only so many at once, and counts one until its process has ended."""
        deadline = time.monotonic() + self._seconds
        while True:
            try:
                return self._transport.open_session(timeout=self._seconds)
            except paramiko.SSHException as error:
                if not self._transport.is_active():
                    raise
                if time.monotonic() >= deadline:
                    cause = "its sshd refuses another session (MaxSessions)"
                    is_refused = isinstance(error, paramiko.ChannelException)
                    raise Unreachable(cause if is_refused else "it did not answer in time") from error
                time.sleep(0.1)

    def _shell(self) -> Shell:
        try:
            channel = self._session()
            # paramiko waits for ever for the reply to this request.
            watchdog = threading.Timer(self._seconds, self.close)
            watchdog.daemon = True
            watchdog.start()
            try:
                channel.exec_command("sh")
            finally:
                watchdog.cancel()
        except _FAILURES as error:
            raise Unreachable(f"the connection was lost: {error}") from error

        def ending() -> tuple[int, bytes]:
            channel.status_event.wait(self._seconds)
            complaint = b""
            while channel.recv_stderr_ready():
                complaint = (complaint + channel.recv_stderr(CHUNK_BYTES))[-CHUNK_BYTES:]
            return channel.exit_status, complaint

        return Shell(channel, ending)

    def dial(self, port: int) -> Pipe:
        try:
            return self._transport.open_channel("direct-tcpip", ("127.0.0.1", port), ("", 0), timeout=self._seconds)
        except _FAILURES as error:
            raise Unreachable(f"cannot reach its port {port}: {error}") from error

    def listen(self, handler: Callable[[Pipe], None]) -> int:
        try:
            with self._requesting:
                port = self._transport.request_port_forward("127.0.0.1", 0, self._on_forwarded)
        except _FAILURES as error:
            raise HostError("its sshd refuses port forwarding (AllowTcpForwarding)") from error
        self._handlers[port] = handler
        return port

    def _on_forwarded(self, channel: paramiko.Channel, origin: tuple[str, int], server: tuple[str, int]) -> None:
        handler = self._handlers.get(server[1], lambda pipe: pipe.close())
        threading.Thread(target=handler, args=(channel,), daemon=True).start()

    def login(self, command: str | None, with_terminal: bool) -> Login:
        options = ["-t" if with_terminal else "-T", "-o", "LogLevel=ERROR"]
        return Login([*self.target.openssh_command(self.target.pin, options), *filter(None, [command])])

    def close(self) -> None:
        if self._socket:
            hang_up(self._socket)
        self._connection.client.close()
        if self._proxy:
            self._proxy.stop()
