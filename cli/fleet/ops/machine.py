"""An open connection to one of a fleet's hosts."""

import contextlib
import re
import time
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from fleet.errors import Unreachable
from fleet.hosts import probe
from fleet.hosts.link import Link
from fleet.hosts.local import LocalLink
from fleet.hosts.runtime import Runtime
from fleet.hosts.supervisor import SupervisorRuntime
from fleet.model import Facts, Host, Node, Observation, RuntimeName
from fleet.ops import history
from fleet.ops.survey import slowness
from fleet.settings import Address
from fleet.store.fleets import Store
from fleet_node.contract.roster import DOOR_PORT

if TYPE_CHECKING:
    import docker

    from fleet.hosts.ssh_target import Target

CONNECT_SECONDS = 20.0


def target_of(store: Store, host: Host) -> "Target":
    from fleet.hosts.ssh_target import Target

    if host.address is None:
        raise Unreachable("it has no address yet")
    rental, paths = host.rental, store.paths
    target = Target.resolve(host.address, host.ssh_key, paths.host_keys, rental.intent if rental else None)
    if not (rental and rental.offer.login == "gateway"):
        return target
    own_key = paths.rental_key(rental.intent)
    key = own_key if own_key.exists() else host.ssh_key
    return replace(target, key=key, socket=paths.rental_socket(rental.intent))


def _connect(store: Store, host: Host, seconds: float) -> Link:
    if host.provider == "local":
        return LocalLink(store.paths.local_host)
    # paramiko and docker each take longer to import than most commands take to run.
    from fleet.hosts.gateway import GatewayLink
    from fleet.hosts.ssh import SshLink

    target = target_of(store, host)
    return GatewayLink(target, seconds) if target.socket else SshLink(target, seconds)


class Machine:
    def __init__(self, store: Store, host: Host, seconds: float | None = None) -> None:
        seconds = seconds or CONNECT_SECONDS * slowness(store.hosts.count())  # hundreds of logins slow each other
        self.store, self.host, self._seconds = store, host, seconds
        self._open = contextlib.ExitStack()
        self.link = self._open.enter_context(_connect(store, host, seconds))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    @cached_property
    def facts(self) -> Facts:
        return probe.read_facts(self.link, is_local=self.host.provider == "local")

    @property
    def door(self) -> Address | None:
        """Of an owned host: at the address where SSH finds it, unless that leads to this machine's loopback."""
        name = self.link.hostname
        with contextlib.suppress(ValueError):
            if not re.fullmatch(r"localhost|127\.[\d.]+|::1", name, re.IGNORECASE):
                return Address(host=name, port=DOOR_PORT)
        return None

    def forget_facts(self) -> None:
        vars(self).pop("facts", None)

    @cached_property
    def engine(self) -> "docker.APIClient":
        from fleet.hosts.engine import remote_engine

        return self._open.enter_context(remote_engine(self.link, sudo=self.facts.docker == "sudo"))

    def runtime(self, name: RuntimeName) -> Runtime:
        if name == "process":
            return SupervisorRuntime(self.link)
        from fleet.hosts.containers import ContainerRuntime

        return ContainerRuntime(self.link, self.engine, self.facts)

    @cached_property
    def fleet_folder(self) -> str:
        return f"fleets/{self.store.fleet().id}"

    def folder(self, node: Node) -> str:
        """Each placement has its own, so nothing of an older one can be taken for the present one's."""
        return f"{self.fleet_folder}/{node.placement_name}"

    def nodes(self) -> list[Node]:
        return self.store.nodes_on(self.host.name)

    def observe(self) -> Observation:
        folders = {node.name: self.folder(node) for node in self.nodes()}
        clock, statuses = probe.read_statuses(self.link, folders, self._seconds)
        observation = Observation(name=self.host.name, at=time.time(), host_clock=clock, nodes=statuses)
        self.store.record(observation)
        return observation

    def measure(self) -> None:
        store, name = self.store, self.host.name
        vitals = probe.read_vitals(self.link, name, before := store.vitals.get(name))
        with store.transaction():
            if store.hosts.get(name):
                store.vitals.put(vitals, is_news=False)
                history.meter(store, self.nodes(), before, vitals)
