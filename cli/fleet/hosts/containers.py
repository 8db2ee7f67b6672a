"""The docker runtime: each process is a container that runs without root and sees one card."""

import contextlib
from collections.abc import Iterator

import docker
import docker.errors
from docker.types import DeviceRequest, LogConfig

from fleet.hosts.engine import explained
from fleet.hosts.link import Link, at
from fleet.hosts.runtime import STOP_SECONDS, Process
from fleet.model import Facts

_IMAGE_USER = 10001


def _name(folder: str) -> str:
    return "fleet-" + folder.removeprefix("fleets/").replace("/", "-")


class ContainerRuntime:
    def __init__(self, link: Link, engine: docker.APIClient, facts: Facts) -> None:
        self._link, self._engine, self._root = link, engine, facts.root
        self.owner = None if facts.uid else _IMAGE_USER
        self._user = f"{facts.uid}:{facts.gid}" if facts.uid else f"{_IMAGE_USER}:{_IMAGE_USER}"

    def start(self, process: Process, environment: str) -> None:
        modes = dict.fromkeys(process.reads.values(), "ro") | {process.folder: "rw", "home": "rw"}
        # Docker would make a missing folder as root.
        chown = f"chown {self.owner} {at('home')}" if self.owner else ""
        self._link.run(f"umask 022; mkdir -p {' '.join(map(at, modes))}; chmod 700 {at(process.folder)}; {chown}")
        cards = [DeviceRequest(device_ids=[process.gpu], capabilities=[["gpu"]])] if process.gpu else []
        with explained():
            container = self._engine.create_container(
                environment,
                name=_name(process.folder),
                entrypoint=["python"],
                command=[*process.arguments, f"/fleet/{process.folder}"],
                working_dir=f"/fleet/{process.folder}",
                user=self._user,
                environment={
                    "HOME": "/fleet/home",
                    "USER": "fleet",
                    **{name: f"/fleet/{path}" for name, path in process.reads.items()},
                    **process.variables,
                },
                labels={"swarm-fleet.folder": process.folder},
                stop_timeout=STOP_SECONDS,
                use_config_proxy=False,
                host_config=self._engine.create_host_config(
                    binds=[f"{self._root}/{path}:/fleet/{path}:{mode}" for path, mode in modes.items()],
                    network_mode="host",  # the swarm meets on the host's loopback
                    device_requests=cards,
                    restart_policy={"Name": "unless-stopped"},
                    log_config=LogConfig(type="json-file", config={"max-size": "10m", "max-file": "3"}),
                    shm_size="2g",
                    init=True,
                    cap_drop=["ALL"],
                    security_opt=["no-new-privileges"],
                ),
            )
            self._engine.start(container["Id"])

    def is_running(self, folder: str) -> bool:
        with explained(), contextlib.suppress(docker.errors.NotFound):
            return bool(self._engine.inspect_container(_name(folder))["State"]["Running"])
        return False

    def stop(self, folder: str) -> None:
        with explained(), contextlib.suppress(docker.errors.APIError):  # a suspended process cannot save and end
            self._engine.kill(_name(folder), "SIGCONT")
        with explained(), contextlib.suppress(docker.errors.NotFound):
            self._engine.stop(_name(folder), timeout=STOP_SECONDS)
            self._engine.remove_container(_name(folder), force=True)

    def logs(self, folder: str, lines: int, follow: bool) -> Iterator[bytes]:
        with explained(), contextlib.suppress(docker.errors.NotFound):
            yield from self._engine.logs(_name(folder), tail=lines, stream=True, follow=follow)
