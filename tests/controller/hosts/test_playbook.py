"""The role that no journey reaches, because rig hosts train on the CPU. NVIDIA's apt source is simulated."""

import threading

import pytest

from fleet.errors import HostError
from fleet.hosts.ansible import run_playbook
from fleet.hosts.probe import read_facts
from fleet.hosts.ssh import SshLink
from fleet.hosts.ssh_target import Target
from fleet.settings import Address
from tests.rig.tools import until

APT_SOURCE = r"""
    set -e
    apt-get -qq install gnupg apt-utils
    mkdir -p /tmp/package/DEBIAN /tmp/package/usr/bin "/srv/stable/deb/$(dpkg --print-architecture)"
    cd /srv/stable/deb/*
    install /bin/true /tmp/package/usr/bin/nvidia-container-runtime-hook
    printf '%s\n' 'Package: nvidia-container-toolkit' 'Version: 1' 'Architecture: all' >/tmp/package/DEBIAN/control
    dpkg-deb --build /tmp/package toolkit.deb
    apt-ftparchive packages . >Packages
    gpg --batch --passphrase '' --quick-generate-key rig ed25519
    apt-ftparchive release . | gpg --clearsign >/tmp/InRelease && mv /tmp/InRelease .
    gpg --armor --export >/srv/gpgkey
    setsid -f python3 -m http.server --bind 127.0.0.1 --directory /srv 8000 &>/dev/null
"""


def test_the_nvidia_toolkit_is_installed_only_while_no_container_runs(rig, tmp_path):
    host = rig.start(can_run_docker=True)
    target = Target.resolve(Address.parse(host.address("alice")), rig.key, tmp_path, None)

    def play(*steps):
        variables = {"fleet_steps": steps, "fleet_needs_sudo": True, "nvidia_toolkit_source": "http://127.0.0.1:8000"}
        run_playbook(target, variables, print, threading.Event())

    with SshLink(target, 30) as link:
        play("python", "docker")
        host.run(APT_SOURCE)
        until(lambda: host.succeeds("</dev/tcp/127.0.0.1/8000"), "the apt source listens")
        host.run(f"docker run -d --init --name theirs {rig.image} sleep 3000")
        engine_before = host.run("cat /run/docker.pid")

        with pytest.raises(HostError, match="would stop no container"):
            play("nvidia_toolkit")
        facts = read_facts(link, is_local=False)
        assert (facts.has_toolkit, facts.containers) == (False, 1)

        host.run("docker rm -f theirs")
        play("nvidia_toolkit")
        facts = read_facts(link, is_local=False)
        assert (facts.has_toolkit, facts.docker) == (True, "sudo")
        assert host.run("cat /run/docker.pid") != engine_before
