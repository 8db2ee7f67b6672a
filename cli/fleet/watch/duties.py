"""What a watcher does each second, and what it has done beside that, each duty in a thread of its own."""

import contextlib
import logging
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait

from filelock import Timeout

from fleet.errors import BadInput, FleetError
from fleet.ops import converge, healing, looking
from fleet.ops.limits import Limits
from fleet.ops.parallel import in_background
from fleet.ops.placement import describe_loss
from fleet.ops.rentals import Rentals
from fleet.ops.survey import slowness
from fleet.ops.wind_down import may_discard
from fleet.plan import money
from fleet.store import keys
from fleet.store.fleets import Store
from fleet.watch import snapshot
from fleet.watch.alarms import Alarms
from fleet.watch.awake import Awake
from fleet.watch.bridge import Bridge
from fleet.watch.copier import Bandwidth
from fleet.watch.herald import Herald
from fleet.watch.metrics import Health
from fleet.watch.outlets import Outlets
from fleet.watch.poller import POLL_SECONDS, Poller

log = logging.getLogger(__name__)
CONVERGE_SECONDS = 30.0
BALANCE_SECONDS = 60.0
_LOOK_SECONDS = 2.0
_PUBLISH_SECONDS = 5.0


class Duties:
    def __init__(self, store: Store) -> None:
        self._store, self.health = store, Health()
        self._limits, self._healer, self._alarms = Limits(store), healing.Healer(store), Alarms(store)
        self._bridge, self._awake, self._bandwidth = Bridge(), Awake(), Bandwidth()
        self._herald, self._outlets = Herald(store, self.health), Outlets(store)
        self._pollers: dict[str, Poller] = {}
        self._gives_way_until = time.monotonic() + looking.patience(store.hosts.count())
        self._slowness = 1.0
        self._running: dict[str, tuple[Future[None], float]] = {}
        self._moves: set[Hashable] = set()
        self._overdue: dict[str, float] = {}

    def tick(self) -> None:
        """The limits come first, so that nothing is healed that should end, and they go on whatever else fails."""
        for step in (self._enforce_limits, self._keep_polling, self._keep_converging, self._keep_looking):
            try:
                step()
            except Exception as error:
                self._failed(step, error)
        self.health.ticked_at = time.time()

    def wind_up(self) -> None:
        """Once the fleet is down. It may take long, and may be cut short."""
        self._awake.hold(False)
        tell, outlets = self._herald.tell, self._outlets
        last_times: list[tuple[Callable[[], None], Callable[[], None]]] = [
            (tell, lambda: tell(is_last_chance=True)),
            (outlets.log_nodes, outlets.close_logbook),
            (outlets.push, lambda: outlets.push(is_last=True)),
            (tell, lambda: tell(is_last_chance=True)),
        ]
        for duty, last_time in last_times:
            if running := self._running.get(duty.__name__):
                wait([running[0]])
            try:
                last_time()
            except Exception as error:
                self._failed(duty, error)

    def _enforce_limits(self) -> None:
        self._limits.enforce(time.time(), time.monotonic())
        self._awake.hold(is_billing := bool(self._store.rentals()))
        if is_billing:
            self._every(BALANCE_SECONDS, self._check_balances)
            self._every(CONVERGE_SECONDS, self._release_overdue)

    def _keep_polling(self) -> None:
        if not self._pollers and time.monotonic() < self._gives_way_until:
            with looking.right_of_way(self._store) as is_free:
                if not is_free:
                    return
        self._pollers = {name: poller for name, poller in self._pollers.items() if poller.is_alive()}
        placed = self._store.placed_nodes()
        self._slowness = slowness(self._store.hosts.count())
        self._bridge.keep_current(self._store.hosts.all(), placed, self._swarm_keys())
        for name in placed.keys() - self._pollers.keys():
            self._pollers[name] = Poller(self._store, name, self._bridge, self._bandwidth, lambda: self._slowness)
            self._pollers[name].start()

    def _swarm_keys(self) -> keys.SwarmKeys:
        try:
            return keys.load_swarm(self._store.name)
        except BadInput:  # `status` says so, and polling and backups go on
            return keys.SwarmKeys()

    def _keep_converging(self) -> None:
        hosts, fleet = self._store.hosts.all(), self._store.fleet()
        moves = {converge.move_of(host) for host in hosts if host.leaving or host.state == "pending"}
        moves |= {fleet.vacancy} if fleet.gpus_to_replace else set()
        pause = 0 if moves - self._moves else CONVERGE_SECONDS
        if (moves or any(host.rental for host in hosts)) and self._every(pause, self._converge):
            self._moves = moves

    def _keep_looking(self) -> None:
        self._every(healing.ASK_SECONDS, self._healer.ask_providers)
        self._every(_LOOK_SECONDS * self._slowness, self._heal)
        self._every(_LOOK_SECONDS * self._slowness, self._alarms.check)
        self._every(POLL_SECONDS * self._slowness - 0.5, self._draw)
        self._every(0, self._herald.tell)
        self._every(_PUBLISH_SECONDS, self._outlets.push)
        self._every(_PUBLISH_SECONDS, self._outlets.log_nodes)

    def _every(self, seconds: float, duty: Callable[[], None]) -> bool:
        """Begin the duty beside the others, if it is due and has ended since it last began."""
        if last := self._running.get(duty.__name__):
            future, began = last
            if not future.done() or time.monotonic() < began + seconds:
                return False
            if error := future.exception():
                self._failed(duty, error)
        self._running[duty.__name__] = in_background(duty), time.monotonic()
        return True

    def _failed(self, duty: Callable[[], None], error: BaseException) -> None:
        self.health.errors += 1
        log.error("%s failed, and the watcher goes on", duty.__name__, exc_info=error)

    def _heal(self) -> None:
        self._healer.heal(time.time(), time.monotonic())

    def _draw(self) -> None:
        with contextlib.suppress(OSError):  # `status` does without
            snapshot.draw(self._store, POLL_SECONDS * self._slowness + 2)

    def _check_balances(self) -> None:
        self._limits.check_balances(time.time())

    def _converge(self) -> None:
        """It finishes what a command left half done, and what a limit or healing began. It rents only replacements."""
        doing: dict[str, str] = {}

        def report(host: str, text: str) -> None:
            if doing.get(host) != text:
                doing[host] = text
                log.info("%s: %s", host, text)

        with contextlib.suppress(Timeout), converge.lock(self._store).acquire(blocking=False):
            (work := converge.Converge(self._store, report)).run()
            for name, problem in work.problems.items():
                if (host := self._store.hosts.get(name)) and not host.repairs.count:  # the others are incidents
                    log.warning("%s: %s", name, problem)

    def _release_overdue(self) -> None:
        """A command that is suspended, as by Ctrl-Z, holds the lock for ever. The bill must end all the same."""
        store, now = self._store, time.monotonic()
        due = {host.rental.intent: host for host in store.hosts.all() if host.rental and may_discard(host)}
        self._overdue = {intent: self._overdue.get(intent, now) for intent in due}
        for intent, host in due.items():
            if host.rental and now - self._overdue[intent] > money.SAVE_SECONDS + CONVERGE_SECONDS:
                losses = [describe_loss(store, node, "the fleet's lock was held") for node in store.nodes_on(host.name)]
                with contextlib.suppress(FleetError):  # `converge` reports why a release fails
                    Rentals(store).release(host.rental)
                    for loss in losses:
                        store.add_notice(loss)
