"""One contract for all links. The SSH host has a chatty login shell and no SFTP."""

import contextlib
import gc
import hashlib
import random
import subprocess
import threading
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import pytest

from fleet.errors import HostError, LoginRefused, TurnedAway, Unreachable
from fleet.hosts.gateway import GatewayLink
from fleet.hosts.link import at, hang_up
from fleet.hosts.local import LocalLink
from fleet.hosts.ssh import SshLink
from fleet.hosts.ssh_target import Target
from fleet.settings import Address
from tests.rig import image
from tests.rig.hosts import Rig, make_key
from tests.rig.markets.quickpod import Gateway
from tests.rig.tools import until


@pytest.fixture(scope="module")
def chatty_host(ssh_key):
    rig = Rig(image.engine(), ssh_key)
    host = rig.start(files={"/root/.bashrc": "echo Welcome; printf 'uid=5'; echo noise >&2"})
    host.run("rm /usr/lib/openssh/sftp-server")
    yield host
    rig.close()


@pytest.fixture
def behind_a_gateway(chatty_host, ssh_key, tmp_path):
    gateway, folder = Gateway(chatty_host.port), tmp_path / ("a long name " * 10)
    (folder / "rentals").mkdir(parents=True)
    target = Target.resolve(Address.parse(f"root@127.0.0.1:{gateway.port}"), ssh_key, folder / "pins", "intent")
    yield (target := replace(target, socket=folder / "rentals/intent.ssh"))
    disconnect(target)
    hang_up(gateway.listener)


def disconnect(target):
    subprocess.run(["ssh", "-O", "exit", "-S", target.socket.name, "host"], cwd=target.socket.parent, check=False)
    until(lambda: not target.socket.exists(), "the connection has ended")


@pytest.fixture(params=["local", "ssh", "gateway"])
def link(request, tmp_path, ssh_key):
    if request.param == "local":
        opened = LocalLink(tmp_path / "a root's folder")
    elif request.param == "ssh":
        address = Address.parse(request.getfixturevalue("chatty_host").address())
        opened = SshLink(Target.resolve(address, ssh_key, tmp_path / "pins", None), 30)
    else:
        opened = GatewayLink(request.getfixturevalue("behind_a_gateway"), 30)
    with opened:
        yield opened


def test_only_the_scripts_output_comes_back(link):
    assert link.run("echo one; echo two >&2") == "one\n"


def test_a_failure_gives_its_cause(link):
    with pytest.raises(HostError, match="the disk is full"):
        link.run("echo the disk is full >&2; false; echo never")


def test_output_and_time_are_bounded(link):
    with pytest.raises(HostError, match="more than 4 MiB"):
        link.run("yes")
    with pytest.raises(Unreachable, match="in time"):
        link.run("while :; do echo .; sleep 0.05; done", seconds=0.3)


def test_files_arrive_as_they_are(link):
    data, text = random.Random(0).randbytes(3 * 2**20), "'$(touch x)' %s \\n \"é\"\n"
    link.put("whole", {"deep/data": data, "identity.key": b"secret"})
    link.write("whole/a b", text.encode())
    assert link.run(f"sha256sum <{at('whole/deep/data')}").split()[0] == hashlib.sha256(data).hexdigest()
    assert link.run(f"cat {at('whole/a b')}") == text
    assert link.run(f'stat -c %a {at("whole/identity.key")} "$root"').split() == ["600", "700"]


def test_an_upload_that_breaks_off_leaves_no_folder(link):
    def listing():
        return link.run('ls "$root" || :')

    def vanish():
        until(lambda: "broken.draft" in listing(), "the draft is begun")
        raise FileNotFoundError

    with pytest.raises(FileNotFoundError):
        link.put("broken", {"first": bytes(10240 * 32 - 512), "second": SimpleNamespace(stat=vanish)})
    until(lambda: "draft" not in listing(), "the draft is removed")
    assert "broken" not in listing()


@pytest.mark.parametrize("link", ["local", "ssh"], indirect=True)
def test_a_port_opened_on_the_host_leads_back_here(link):
    port = link.listen(lambda pipe: pipe.sendall(pipe.recv(4).upper()))
    (pipe := link.dial(port)).sendall(b"ping")
    assert pipe.recv(4) == b"PING"
    pipe.close()


def test_closing_interrupts_a_script(link):
    with link.open("sleep 600") as command, pytest.raises(Unreachable):
        threading.Thread(target=link.close).start()
        command.finish()


def test_a_gateway_is_shared_found_again_and_pinned(behind_a_gateway, tmp_path):
    def again(target):
        """The gateway may not yet have noticed that the last connection has ended."""
        with contextlib.suppress(Unreachable):
            return GatewayLink(target, 30)

    target, other = behind_a_gateway, make_key(tmp_path / "other")
    with GatewayLink(target, 30) as first, first.open("cat"), GatewayLink(target, 30) as second:
        assert second.run("echo both") == "both\n"
        with pytest.raises(TurnedAway):
            GatewayLink(replace(target, socket=target.socket.with_name("another.ssh")), 30)
        disconnect(target)
        with pytest.raises(Unreachable):
            second.run(":")
    with pytest.raises(LoginRefused, match="refused the SSH key"):
        until(lambda: again(replace(target, key=other)), "it answers")
    assert until(lambda: again(target), "it answers").run("echo back") == "back\n"
    disconnect(target)
    target.pin.write_text(f"fleet-host {(tmp_path / 'other.pub').read_text()}")
    with pytest.raises(LoginRefused, match="host key has changed"):
        until(lambda: again(target), "it answers")


@pytest.mark.parametrize("link", ["ssh"], indirect=True)
def test_a_link_keeps_nothing_of_the_scripts_that_it_has_run(link):
    def bytes_kept(scripts):
        for _ in range(scripts):
            link.run(":")
        gc.collect()
        in_paramiko = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/paramiko/*")])
        return sum(trace.size for trace in in_paramiko.traces)

    tracemalloc.start()
    try:
        before = bytes_kept(5)
        assert bytes_kept(200) - before < 4000
    finally:
        tracemalloc.stop()
