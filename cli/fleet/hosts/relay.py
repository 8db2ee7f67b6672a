"""Connections to and from a host's loopback. Where it forwards no port, a command's input and output carry them."""

import contextlib
import logging
import shlex
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future

from fleet.errors import HostError
from fleet.hosts.link import Command, Link, Pipe, splice

log = logging.getLogger(__name__)
_AGAIN_SECONDS = 1.0
_PORT_DIGITS = 5
# It says its port, and then one byte when it has a connection.
_PROGRAM = """
import os, select, socket, sys, threading
way, number = sys.argv[1], int(sys.argv[2])
try:
    if way == "listen":
        listener = socket.create_server(("127.0.0.1", number))
        os.write(1, b"%05d" % listener.getsockname()[1])
        if 0 in select.select([listener, 0], [], [])[0]:
            sys.exit()
        port = listener.accept()[0]
        listener.close()
    else:
        port = socket.create_connection(("127.0.0.1", number))
except OSError as error:
    what = "cannot open" if way == "listen" else "nothing answers on"
    sys.exit("%s its port %s: %s" % (what, number, error.strerror))
def inwards():
    for data in iter(lambda: os.read(0, 65536), b""):
        port.sendall(data)
    port.shutdown(socket.SHUT_WR)
threading.Thread(target=inwards, daemon=True).start()
print(flush=True)
for data in iter(lambda: port.recv(65536), b""):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
"""


@contextlib.contextmanager
def _relay(link: Link, way: str, port: int, silence: float | None) -> Iterator[Command]:
    with link.open(f"exec python3 -c {shlex.quote(_PROGRAM)} {way} {port}", silence=silence) as command:
        yield command


def _read(command: Command, count: int) -> bytes:
    data = b"".join(command.read(1) or b"" for _ in range(count))
    if len(data) < count:
        command.finish()
        raise HostError("its end of the connection has stopped")
    return data


def carry(caller: Pipe, link: Link, port: int) -> None:
    """Until both sides have finished."""
    with contextlib.suppress(HostError):
        return splice(caller, link.dial(port))
    with _relay(link, "dial", port, silence=120) as command:
        _read(command, 1)
        return splice(caller, command.pipe)


def listen(link: Link, handler: Callable[[Pipe], None], closed: threading.Event) -> int:
    """Without forwarding, the port takes one connection at a time, so that it costs one of sshd's ten sessions."""
    with contextlib.suppress(HostError):
        return link.listen(handler)
    opened: Future[int] = Future()

    def keep_open() -> None:
        while True:
            try:
                with _relay(link, "listen", opened.result() if opened.done() else 0, silence=None) as command:
                    if not (said := _read(command, _PORT_DIGITS)).isdigit() or not 0 < int(said) < 2**16:
                        raise HostError("it did not name a port")
                    if not opened.done():
                        opened.set_result(int(said))
                    _read(command, 1)
                    handler(command.pipe)
            except HostError as error:
                if not opened.done():
                    return opened.set_exception(error)
                log.debug("a relay has ended: %s", error)
            if closed.wait(_AGAIN_SECONDS):
                return None

    threading.Thread(target=keep_open, daemon=True).start()
    try:
        return opened.result(timeout=30)
    except TimeoutError as error:
        raise HostError("it did not open a port in time") from error
