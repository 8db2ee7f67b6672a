import os
import socket
import subprocess
import tempfile
import threading

import pytest

from fleet.errors import HostError, LoginRefused, Unreachable
from fleet.hosts.ansible import run_playbook
from fleet.hosts.engine import remote_engine
from fleet.hosts.link import hang_up, serve, splice
from fleet.hosts.ssh import SshLink
from fleet.hosts.ssh_target import Target
from fleet.ops.parallel import in_background
from fleet.settings import Address
from tests.rig.hosts import make_key
from tests.rig.tools import until


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (folder := tmp_path / "my home/.ssh").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(folder.parent))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    return folder


@pytest.fixture
def whoami(tmp_path):
    def whoami(address, key=None, rental=None):
        with SshLink(Target.resolve(Address.parse(address), key, tmp_path / "pins", rental), 30) as link:
            return link.run("id -un").strip()

    return whoami


def change_host_key(host):
    host.run("rm /etc/ssh/ssh_host_*; ssh-keygen -A")


def test_a_changed_host_key_is_refused_but_a_new_rental_at_an_old_address_is_not(rig, whoami):
    host = rig.start()
    assert whoami(host.address(), rig.key) == whoami(host.address(), rig.key, "first") == "root"
    change_host_key(host)
    for rental in (None, "first"):
        with pytest.raises(LoginRefused, match=r"host key has changed.*delete"):
            whoami(host.address(), rig.key, rental)
    assert whoami(host.address(), rig.key, "second") == "root"


def test_the_users_known_hosts_is_believed_over_first_sight(rig, whoami, home):
    host = rig.start()
    (home / "known_hosts").write_text(f"[127.0.0.1]:{host.port} {host.run('cat /etc/ssh/ssh_host_ecdsa_key.pub')}\n")
    subprocess.run(["ssh-keygen", "-q", "-H", "-f", home / "known_hosts"], check=True, capture_output=True)
    assert whoami(host.address(), rig.key) == "root"
    change_host_key(host)
    with pytest.raises(LoginRefused, match="ssh-keygen -R"):
        whoami(host.address("alice"), rig.key)


def test_ansible_refuses_a_host_key_that_is_not_the_pinned_one(rig, whoami, tmp_path):
    host = rig.start()
    whoami(host.address(), rig.key)
    change_host_key(host)
    target = Target.resolve(Address.parse(host.address()), rig.key, tmp_path / "pins", None)
    variables = {"fleet_steps": ["node_env"], "fleet_install": "true", "fleet_needs_sudo": False}
    with pytest.raises(HostError, match="Host key verification failed"):
        run_playbook(target, variables, print, threading.Event())


def test_an_alias_is_followed_through_include_and_a_jump_host(rig, whoami, home):
    gateway = rig.start()
    (home / "config").write_text(f'Include "{home}/more"\nHost *\n IdentityFile {rig.key}\n')
    (home / "more").write_text(
        f"Host gateway\n HostName 127.0.0.1\n Port {gateway.port}\n User root\n"
        " StrictHostKeyChecking no\n UserKnownHostsFile /dev/null\n"
        "Host inner\n HostName localhost\n User alice\n ProxyJump gateway\n"
    )
    assert whoami("inner") == "alice"


def test_a_key_with_a_passphrase_is_found_in_a_crowded_agent(rig, whoami, home, monkeypatch):
    key = make_key(home / "id_ed25519")
    host = rig.start(files={"/etc/ssh/rig-keys": key.with_suffix(".pub").read_text()})
    with tempfile.TemporaryDirectory() as folder:
        agent = subprocess.Popen(["ssh-agent", "-D", "-a", f"{folder}/agent"], stdout=subprocess.DEVNULL)
        try:
            until(lambda: os.listdir(folder), "the agent listens")  # noqa: PTH208
            keys = [*(make_key(home / f"other-{index}") for index in range(8)), key]
            subprocess.run(["ssh-add", "-q", *keys], env=os.environ | {"SSH_AUTH_SOCK": f"{folder}/agent"}, check=True)
            subprocess.run(["ssh-keygen", "-q", "-p", "-P", "", "-N", "a passphrase", "-f", key], check=True)
            with pytest.raises(LoginRefused, match="ssh-add"):
                whoami(host.address(), key)
            monkeypatch.setenv("SSH_AUTH_SOCK", f"{folder}/agent")
            assert whoami(host.address(), key) == "root"
        finally:
            agent.kill()
            agent.wait()


def test_an_ipv6_address_is_reached_and_pinned(rig, whoami):
    try:
        listener = socket.create_server(("::1", 0), family=socket.AF_INET6)
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    host = rig.start()
    serve(listener, lambda caller: splice(caller, socket.create_connection(("127.0.0.1", host.port))))
    address = f"alice@[::1]:{listener.getsockname()[1]}"
    assert whoami(address, rig.key) == "alice"
    change_host_key(host)
    with pytest.raises(LoginRefused, match="host key has changed"):
        whoami(address, rig.key)
    hang_up(listener)


def test_a_user_without_sudo_whose_home_has_spaces_gets_packages_and_runs_a_program(user, rig):
    host = rig.start(cold=True)
    host.run("useradd --create-home --home-dir '/home/Bob Smith' --password '*' bob")
    user.run("up", "--host", host.address("bob"), "--ssh-key", rig.key, "--run", "pwd; exec sleep 999")
    until(lambda: "/home/Bob Smith/.fleet/" in user.run("logs").stdout, "the program has spoken")
    user.run("down")


def test_a_session_waits_its_turn_and_a_refusal_is_named(rig, tmp_path):
    target = Target.resolve(Address.parse(rig.start(sshd="MaxSessions 1").address()), rig.key, tmp_path, None)
    with SshLink(target, 30) as link:
        with link.open("sleep 0.5; echo first") as first:
            second = in_background(lambda: link.run("echo second"))
            assert first.finish() == b"first\n"
        assert second.result() == "second\n"

        with link.open("cat"):
            link._seconds = 1
            with pytest.raises(Unreachable, match="MaxSessions"):
                link.run(":")
            with pytest.raises(HostError, match=r"Docker failed.*MaxSessions"), remote_engine(link, sudo=False):
                pass
