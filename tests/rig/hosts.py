"""Test hosts: containers with a real sshd, by default each on a network of its own, with SSH published on loopback."""

import contextlib
import ctypes
import json
import shutil
import socket
import subprocess
import uuid
from dataclasses import dataclass
from pathlib import Path

import docker
import uv

from tests.rig.image import SITECUSTOMIZE, VARIABLES, archive, base_image, stocked_image
from tests.rig.tools import CACHE, SIDE_BY_SIDE, UV_CACHE, require, until

ON_DISK = ("/usr/bin", "/usr/lib", "/usr/local", "/usr/share", "/etc", "/opt")
"""Volumes for a host that is timed, because the engine's own file system may be slow."""
SHUT = ("ct direction reply accept", "tcp dport != 22 drop")
"""Firewall rules that leave only SSH open."""
_START = """
    for kind in ed25519 ecdsa; do  # an RSA key takes a second to make
        [ -e /etc/ssh/ssh_host_${kind}_key ] || ssh-keygen -q -t $kind -N '' -f /etc/ssh/ssh_host_${kind}_key
    done
    id alice >/dev/null 2>&1 || useradd --create-home --password '*' --shell /bin/bash alice
    for mount in $(awk '$3 ~ /^cgroup/ || $2 == "/sys/fs/cgroup" {print $2}' /proc/mounts); do
        mount -o remount,rw,bind "$mount" 2>/dev/null
    done
    exec /usr/sbin/sshd -D -e
"""
# What a Docker engine needs to run inside a container. --privileged asks for more than some machines can give.
_FOR_AN_ENGINE = {"cap_add": ["SYS_ADMIN", "NET_ADMIN"], "security_opt": ["seccomp=unconfined", "apparmor=unconfined"]}
# No registry can be reached, so an engine is given the base image before it first opens to others.
_DOCKERD = """#!/bin/sh
if [ -e /tmp/base.tar ]; then
    /usr/sbin/dockerd --host unix:///run/first.sock &
    until docker --host unix:///run/first.sock load --input /tmp/base.tar; do sleep 0.2; done
    kill $!; wait; rm /tmp/base.tar
fi
exec /usr/sbin/dockerd "$@"
"""


def make_key(path, passphrase=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", path], check=True)
    return path


def stand_in_nvidia_smi(cards, driver="580.95.05"):
    """Each card is (name, total MiB, free MiB, compute capability)."""
    header = "index, uuid, name, memory.total [MiB], memory.free [MiB], compute_cap, driver_version, mig.mode.current"
    header += ", memory.used [MiB], utilization.gpu [%], temperature.gpu, power.draw [W]"
    rows = [
        f"{index}, GPU-{uuid.uuid4()}, {name}, {total} MiB, {free} MiB, {capability}, {driver}, [N/A]"
        f", {total - free} MiB, 97 %, 71, 312.50 W"
        for index, (name, total, free, capability) in enumerate(cards)
    ]
    return "\n".join(["#!/bin/sh", "cat <<'END'", header, *rows, "END", ""])


@dataclass
class RigHost:
    container: docker.models.containers.Container
    network: docker.models.networks.Network
    port: int

    def address(self, user="root"):
        return f"{user}@127.0.0.1:{self.port}"

    @property
    def inner_address(self):
        self.container.reload()
        return self.container.attrs["NetworkSettings"]["Networks"][self.network.name]["IPAddress"]

    def succeeds(self, script):
        return self.container.exec_run(["bash", "-c", script]).exit_code == 0

    def run(self, script):
        code, output = self.container.exec_run(["bash", "-c", script])
        assert code == 0, output.decode()
        return output.decode().strip()

    def holds(self, text):
        """In a file that fleet or Ansible may have written, or in a process. Mounted caches are not its."""
        self.container.put_archive("/", archive({"/sought": text}))
        files = "find /root /tmp /*.sh -xdev -type f -print0 2>&-; printf '%s\\0' /proc/[0-9]*/{environ,cmdline}"
        return bool(self.run(f"{{ {files}; }} | xargs -0 grep -lsFf /sought || :"))

    def limit_disk(self, size):
        """Of /root, which is in memory."""
        inside = ["nsenter", "--mount", "--pid", "--target", self._pid]
        subprocess.run([*inside, "mount", "-o", f"remount,size={size}", "/root"], check=True)

    @property
    def _pid(self):
        self.container.reload()
        return str(self.container.attrs["State"]["Pid"])

    def enter_network(self):
        """For this thread, and whatever it starts."""
        with Path(f"/proc/{self._pid}/ns/net").open() as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0

    def firewall(self, *rules):
        """nftables rules for what comes in, in place of any before."""
        require(shutil.which("nft"), "needs nftables")
        chain = "\n".join(["type filter hook input priority 0", "iif lo accept", *rules])
        script = f"table inet rig\ndelete table inet rig\ntable inet rig {{\nchain input {{\n{chain}\n}}\n}}\n"
        subprocess.run(["nsenter", "--net", "--target", self._pid, "nft", "-f", "-"], input=script.encode(), check=True)

    def wait_for_sshd(self):
        def answers():
            self.container.reload()
            assert self.container.status == "running", self.container.logs().decode()
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 5) as connection:
                return connection.recv(4) == b"SSH-"

        until(answers, "sshd answers")

    def remove(self):
        with contextlib.suppress(docker.errors.NotFound):
            self.container.remove(force=True, v=True)
        with contextlib.suppress(docker.errors.NotFound):
            self.network.reload()
            if not self.network.containers:
                self.network.remove()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Rig:
    def __init__(self, client, key):
        self.client, self.key, self.image = client, key, base_image(client)
        self._hosts = []

    def start(
        self,
        cards=(),
        can_run_docker=False,
        files=None,
        sshd="",
        command=None,
        variables=None,
        bare=False,
        here=False,
        without_call=None,
        beside=None,
        cold=False,
        told=None,
        volumes=(),
    ):
        """root and alice, who has sudo, both accept the rig's key, unless `sshd` names another AuthorizedKeysFile.

        A host has Python, uv and curl unless it is bare. One that is `here` shares this machine's loopback, where the
        simulators and the other hosts' SSH ports are. Its kernel seems to lack the system call `without_call`. It
        shares the network of the host that it is `beside`. One that is `cold` shares no cache, and uses its cores as
        any machine does. Its logins get the variables that it is `told`.
        """
        api, name, port = self.client.api, f"fleet-rig-{uuid.uuid4().hex[:10]}", free_port()
        options = {"com.docker.network.driver.mtu": "1400"}
        network = beside.network if beside else self.client.networks.create(name, options=options)
        # Linking to one cache makes an install of several gigabytes take seconds.
        shared = {"UV_CACHE_DIR": UV_CACHE, "UV_LINK_MODE": "symlink", "PYTHONPYCACHEPREFIX": "/bytecode"}
        shared |= {} if bare else {"FLEET_UV": "/opt/uv"}  # or each host would spend five seconds on pip
        binds = [f"{UV_CACHE}:{UV_CACHE}", f"{CACHE / 'bytecode'}:/bytecode", f"{uv.find_uv_bin()}:/opt/uv:ro"]
        shared = (told or {}) | ({} if cold else shared | SIDE_BY_SIDE)
        config = api.create_host_config(
            binds=[] if cold else binds,
            port_bindings={} if here else {22: ("127.0.0.1", port)},
            tmpfs={"/root": "exec,size=64g,mode=700", "/home": "exec,size=64g,mode=755"},
            network_mode="host" if here else network.name,
            init=True,
            cpu_shares=1024 if can_run_docker or cold else 256,  # building an image is the longest test
            **(_FOR_AN_ENGINE if can_run_docker else {}),
        )
        if can_run_docker:
            config |= {"MaskedPaths": [], "ReadonlyPaths": []}
        if without_call:
            denied = [{"names": [without_call], "action": "SCMP_ACT_ERRNO"}]
            config["SecurityOpt"] = ["seccomp=" + json.dumps({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": denied})]
        volumes = ["/var", *volumes]  # an engine's own file system may be slow, and cannot hold another engine
        created = api.create_container(
            self.image if bare else stocked_image(self.client),
            command or ["sh", "-c", _START],
            name=name,
            ports=[22],
            volumes=volumes,
            environment=variables,
            host_config=config,
        )
        self._hosts.append(host := RigHost(self.client.containers.get(created["Id"]), network, port))
        settings = " ".join(f"{name}={value}" for name, value in (VARIABLES | shared).items())
        sshd += f"\nListenAddress 127.0.0.1:{port}" * here
        content = {
            "/etc/ssh/sshd_config.d/rig.conf": f"{sshd}\nAuthorizedKeysFile /etc/ssh/rig-keys\nSetEnv {settings}\n",
            "/etc/ssh/rig-keys": self.key.with_suffix(".pub").read_text(),
            "/etc/sudoers.d/alice": "alice ALL=(ALL) NOPASSWD: ALL\n",
        }
        if cold:
            content[SITECUSTOMIZE] = ""
        if cards:
            content["/usr/bin/nvidia-smi"] = stand_in_nvidia_smi(cards)
        if can_run_docker:
            content |= {"/usr/local/sbin/dockerd": _DOCKERD, "/tmp/base.tar": b"".join(api.get_image(self.image))}
        host.container.put_archive("/", archive(content | (files or {})))
        host.container.start()
        host.wait_for_sshd()
        return host

    def close(self):
        for host in self._hosts:
            host.remove()
