"""Takes one host from wanted to training: address, login, probe, packages, nodes, first iteration."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence

from fleet import units
from fleet.errors import Cancelled, FleetError, HostError, JobFailed, LoginRefused, ProviderError, Unreachable
from fleet.model import Host, Node, Observation
from fleet.ops.backstop import Backstop
from fleet.ops.launch import upload
from fleet.ops.machine import Machine
from fleet.ops.parallel import in_background
from fleet.ops.placement import Placer, recent_log, weights_of
from fleet.ops.prepare import prepare
from fleet.ops.rentals import POLL_SECONDS, Rentals
from fleet.ops.survey import slowness
from fleet.plan import acceptance, diagnosis
from fleet.plan.hosting import HostPlan, plan_host
from fleet.plan.placing import Assignment, Job
from fleet.store.fleets import Store
from fleet_node.contract.spec import Weights
from fleet_node.contract.status import START_SECONDS, UNDER_WAY

KEY_SECONDS = 60
"""A marketplace may start sshd a little before it has installed the account's key."""
SILENT_SECONDS = 120
_RECONNECTS = 2
_CRASHES = 3


class BringUp:
    def __init__(self, store: Store, rentals: Rentals, name: str, say: Callable[[str], None]) -> None:
        self._store, self._rentals, self._name, self._say = store, rentals, name, say
        self._cancelled = threading.Event()
        self._machine: Machine | None = None

    def cancel(self) -> None:
        self._cancelled.set()
        if self._machine:
            self._machine.link.close()

    def run(self) -> None:
        for reconnects_left in reversed(range(_RECONNECTS + 1)):
            with self._log_in() as self._machine:
                try:
                    self._pause(0)
                    return self._start(self._machine)
                except Unreachable:
                    self._pause(0)
                    if not reconnects_left:
                        raise
        return None

    def _start(self, machine: Machine) -> None:
        self._say("probing")
        fleet = self._store.fleet()
        if machine.facts.disk_free_mib < diagnosis.FULL_DISK_MIB:
            raise HostError(diagnosis.disk_fault(machine.facts.disk_free_mib))
        Backstop(machine).keep_current()
        self._check_promises(machine)
        settings, placements = fleet.settings, [node.placement for node in machine.nodes() if node.placement]
        if machine.host.restarts and placements:  # a Docker that is down after a reboot is no reason to leave it
            settings = settings.but(runtime=placements[0].runtime)
        plan = plan_host(machine.host, machine.facts, Job.of(fleet.but(settings=settings)), machine.nodes())
        # Now, so that a model that does not fit fails before the packages are paid for.
        needs = _needs(plan, plan.assign(machine.nodes(), self._store.idle_nodes()))

        def send() -> None:
            for weights, task in needs:
                with contextlib.suppress(FleetError):  # if a node here does need it, its start says what is wrong
                    upload(machine, weights, task, plan.job.base, self._say)

        sending = in_background(send)
        environments = prepare(machine, plan, {weights for weights, _ in needs}, self._say, self._cancelled)
        sending.result()
        Placer(machine, plan, environments, self._say).place()
        self._await_first_iterations(machine)

    def _check_promises(self, machine: Machine) -> None:
        store, rental = self._store, self._host().rental
        if not rental or machine.host.has_trained or machine.nodes():
            return
        if fault := acceptance.broken_promise(rental.offer, machine.facts):
            raise HostError(fault)
        is_dearer = rental.usd_per_hour > rental.offer.usd_per_hour * 1.02 + 0.001  # providers round
        if is_dearer and store.usd_per_hour() > store.fleet().confirmed_usd_per_hour:
            price, offered = units.usd(rental.usd_per_hour), units.usd(rental.offer.usd_per_hour)
            raise HostError(f"it is billed at {price} an hour, and it was offered at {offered}")

    def _pause(self, seconds: float) -> None:
        if self._cancelled.wait(seconds):
            raise Cancelled

    def _host(self) -> Host:
        if host := self._store.hosts.get(self._name):
            return host
        raise Cancelled

    def _log_in(self) -> Machine:
        """An owned host, or one that has trained, gets one try. A fresh rental is waited for."""
        began, refused_at, outage = time.monotonic(), None, ""
        while (host := self._host()).rental and not host.has_trained:
            waiting_for = self._rentals.why_unsure(host.name) or host.rental.progress or "the provider"
            try:
                if host.rental.trouble == "stopped":
                    raise HostError("the provider has stopped it")
                if host.rental.trouble == "no-ssh":
                    raise LoginRefused(f"it came up without SSH; `fleet login {host.provider}` shows the key to add")
                if host.address:
                    return Machine(self._store, host)
            except LoginRefused:
                refused_at = refused_at or time.monotonic()
                if time.monotonic() - refused_at > KEY_SECONDS:
                    raise
                waiting_for = "the SSH key to be accepted"
            except Unreachable as error:
                waiting_for = f"SSH ({error})"
            if time.monotonic() - began > (allowed := host.rental.offer.boot_minutes * 60):
                raise HostError(f"it was not ready within {units.duration(allowed)}: {waiting_for}")
            self._say(f"waiting: {waiting_for}{outage}")
            self._pause(POLL_SECONDS / 2)
            try:
                self._rentals.refresh(host.provider)
            except ProviderError as error:  # this machine may be offline, which is not the rental's fault
                began, outage = time.monotonic(), f" ({error})"
            else:
                outage = ""
        return Machine(self._store, host)

    def _await_first_iterations(self, machine: Machine) -> None:
        began = time.monotonic()
        heard = {node.name: began for node in machine.nodes()}
        first_starts: dict[str, int] = {}
        while True:
            seen, now = machine.observe(), time.monotonic()
            waiting = [node for node in machine.nodes() if seen.health(node) not in UNDER_WAY]
            if not waiting:
                return
            for node in waiting:
                if (status := seen.of(node)) and seen.health(node) != "down":
                    heard[node.name] = now
                    restarts = status.starts - first_starts.setdefault(node.name, status.starts)
                    if status.error and restarts:  # one failure may be a download that was cut short
                        raise (HostError if status.is_hosts_fault else JobFailed)(f"{node.name} failed: {status.error}")
                    if restarts >= _CRASHES and node.run:
                        raise _failure(machine, node, "keeps being killed, perhaps for lack of RAM")
                if now - heard[node.name] > SILENT_SECONDS:
                    raise _failure(machine, node, "does not start")
                if now - began > START_SECONDS:
                    raise _failure(
                        machine,
                        node,
                        f"{'finished no iteration' if node.run else 'did not start'} in {units.duration(now - began)}",
                    )
            self._say(_doing(waiting[0], seen))
            self._pause(0.5 * slowness(self._store.hosts.count()))


def _needs(plan: HostPlan, expected: Sequence[Assignment]) -> set[tuple[Weights, str]]:
    """The models and tasks to bring while the packages are installed. Another host may yet claim an idle run."""
    if "nodes" in plan.environments:
        return set()
    return {(weights_of(one, plan.job), one.task) for one in expected}


def _doing(node: Node, seen: Observation) -> str:
    status = seen.of(node)
    if status and status.error:
        return f"{node.name} failed and tries once more: {status.error}"
    if node.copy_spec:
        ended = status and status.program and status.program.last_end
        return f"{node.name} {ended}, and tries again" if ended else f"{node.name} is setting up its program"
    return f"{node.name} is " + ("on its first iteration" if status and status.loaded_at else "loading its model")


def _failure(machine: Machine, node: Node, what: str) -> HostError:
    ending = recent_log(machine, node, 3).decode(errors="replace").strip()[-600:]
    return HostError(f"{node.name} {what}; its log ends: {ending}")
