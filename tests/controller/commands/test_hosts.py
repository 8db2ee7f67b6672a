"""`ssh`, `exec` and `tunnel`, on this machine and on a test host that forwards no port."""

import json
import os
import pty
import signal
import socket
import subprocess

import pytest

from fleet.model import Host
from fleet.settings import Address
from fleet.store.fleets import Store
from tests.rig.hosts import free_port
from tests.rig.tools import until

pytestmark = pytest.mark.usefixtures("unwatched")
SHOUT = """python3 -c "
import socketserver
class Shout(socketserver.StreamRequestHandler):
    def handle(self): self.wfile.write(self.rfile.read().upper())
socketserver.ThreadingTCPServer(('127.0.0.1', 3000), Shout).serve_forever()"
"""


def add_host(name, address=None, key=None):
    (store := Store("default")).create()
    address = address and Address.parse(address)
    store.hosts.put(Host(name=name, provider="ssh" if address else "local", address=address, ssh_key=key))


@pytest.fixture
def box(rig):
    add_host("box", (host := rig.start()).address("alice"), rig.key)
    return host


def test_exec_runs_everywhere_at_once_and_passes_exit_codes_on(user, box):
    add_host("local")
    user.environment["SOME_API_KEY"] = "planted"
    script = "echo $SOME_API_KEY'\033[2J'; echo warning >&2; test $(id -un) = root || exit 7"
    result = user.run("exec", script, code=7)
    assert {"box | \ufffd[2J", "local | \ufffd[2J", "box | warning"} < set(result.stdout.splitlines())
    assert result.stderr == "box: exit code 7\n"
    assert (
        user.run("exec", "--host", "box", "--", "printf", "%s\n", "a  'b", "-h", "$HOME").stdout == "a  'b\n-h\n$HOME\n"
    )

    waiting = user.start("exec", "echo $$; exec sleep 600")
    pids = dict(waiting.stdout.readline().strip().split(" | ") for _ in range(2))  # neither waits for the other
    waiting.send_signal(signal.SIGINT)
    waiting.communicate()
    until(lambda: not box.succeeds(f"test -e /proc/{pids['box']}"), "the command has ended with its caller")

    add_host("dead", f"127.0.0.1:{free_port()}")
    rows = json.loads(user.run("exec", "--json", "echo hi", code=255).stdout)
    assert [(row["exit_code"], row["output"]) for row in rows] == [(0, "hi\n"), (0, "hi\n"), (255, "")]
    assert "did you mean box?" in user.run("exec", "--host", "bax", "true", code=2).stderr


def test_ssh_carries_input_a_terminal_and_the_exit_code_and_keeps_to_the_pin(user, box):
    assert user.run("ssh", "box", "--", "tr a-z A-Z; exit 5", typing="text", code=5).stdout == "TEXT"
    keyboard, terminal = pty.openpty()
    shell = subprocess.Popen([user.program, "ssh"], env=user.environment, stdin=terminal, stdout=terminal)
    os.write(keyboard, b"test -t 0 && exit 6\n")
    assert shell.wait() == 6
    box.run("rm /etc/ssh/ssh_host_*; ssh-keygen -A")
    assert "host key has changed" in user.run("ssh", "box", "true", code=1).stderr


@pytest.mark.parametrize("forwards", ["yes", "no"])
def test_a_tunnel_reaches_the_hosts_loopback_also_after_its_connection_is_lost(user, rig, forwards):
    add_host("box", (box := rig.start(sshd=f"AllowTcpForwarding {forwards}")).address(), rig.key)
    tunnel = user.start("tunnel", "0:3000", "--json")
    port = json.loads(tunnel.stdout.readline())["local_port"]

    def shout(data):
        with socket.create_connection(("127.0.0.1", port), 120) as connection:
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            return connection.makefile("rb").read()

    try:
        assert shout(b"") == b"" and "nothing answers on its port 3000" in tunnel.stderr.readline()
        box.container.exec_run(["sh", "-c", SHOUT], detach=True)
        until(lambda: box.succeeds("</dev/tcp/127.0.0.1/3000"), "the server listens")
        assert shout(b"\0a\n" * 10**6) == b"\0A\n" * 10**6
        box.run("kill $(grep -la '^sshd: root' /proc/[0-9]*/cmdline | cut -d/ -f3)")
        assert shout(b"again") == b"AGAIN"
        assert "cannot open port" in user.run("tunnel", "box", f"{port}:3000", code=2).stderr
    finally:
        tunnel.kill()
        tunnel.communicate()
