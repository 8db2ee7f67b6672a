"""Everything that is stored about one fleet."""

import itertools
import secrets
import time
from collections.abc import Iterable
from pathlib import Path

from fleet.errors import BadInput, FleetError
from fleet.market import BadMachine, Rental, Work
from fleet.model import Fleet, Host, Node, Observation
from fleet.readings import Curve, Incident, Pushed, Vitals
from fleet.store import elsewhere
from fleet.store.ledger import Ledger, Table
from fleet.store.paths import FleetPaths, state_folder
from fleet_node.contract import checkpoint
from fleet_node.contract.files import write_atomically
from fleet_node.contract.identity import Identity

KEPT_INCIDENTS = 500
_VITALS_SECONDS = 60


def unused_name(prefix: str, taken: Iterable[str]) -> str:
    used = set(taken)
    return next(name for number in itertools.count(1) if (name := f"{prefix}-{number}") not in used)


def every_store(only: str | None = None) -> list["Store"]:
    if only:
        return [Store(only)]
    ledger = Ledger(state_folder())
    return [Store(name, ledger) for name in ledger.fleet_names()]


class Store:
    def __init__(self, name: str, ledger: Ledger | None = None) -> None:
        self.name = name
        self.paths = FleetPaths(name)
        ledger = ledger or Ledger(state_folder())
        self.transaction = ledger.transaction
        self.fleets = Table(ledger, name, "fleet", Fleet)
        self.hosts = Table(ledger, name, "host", Host)
        self.nodes = Table(ledger, name, "node", Node)
        self.observations = Table(ledger, name, "observation", Observation)
        self.vitals = Table(ledger, name, "vitals", Vitals)
        self.curves = Table(ledger, name, "curve", Curve)
        self.pushes = Table(ledger, name, "pushed", Pushed)
        self.incidents = Table(ledger, name, "incident", Incident)
        self.ended_rentals = Table(ledger, name, "ended-rental", Rental, key="intent")
        self.bad_machines = Table(ledger, "", "bad-machine", BadMachine)  # all fleets share these
        self._sound_keys: dict[bytes, Identity] = {}
        """Checking an RSA key takes as long as making one."""

    def find(self) -> Fleet | None:
        fleet = self.fleets.get(self.name)
        if fleet and not fleet.renting_since and (rentals := self.rentals()):  # as version 1 counted it
            return fleet.but(renting_since=min(rental.created_at for rental in rentals))
        return fleet

    def fleet(self) -> Fleet:
        if fleet := self.find():
            return fleet
        remedy = "`fleet up` starts one, and `fleet list` shows those that exist"
        raise BadInput(f"there is no fleet named {self.name!r}; {remedy}{elsewhere.hint()}")

    def create(self) -> Fleet:
        with self.transaction():
            fleet = self.find() or Fleet(name=self.name, id=secrets.token_hex(6))
            self.fleets.put(fleet)
        return fleet

    def nodes_on(self, host: str) -> list[Node]:
        return self.nodes.where("$.placement.host", host)

    def placed_nodes(self) -> dict[str, list[Node]]:
        """By host."""
        placed: dict[str, list[Node]] = {}
        for node in self.nodes.all():
            if node.placement:
                placed.setdefault(node.placement.host, []).append(node)
        return placed

    def idle_nodes(self) -> list[Node]:
        return [node for node in self.nodes.all() if not node.placement]

    def seen_on(self, host: str) -> Observation:
        return self.observations.get(host) or Observation(name=host, at=0)

    def vitals_of(self, seen: Observation) -> Vitals | None:
        """Only those that are as recent as the host's answer."""
        vitals = None if seen.error else self.vitals.get(seen.name)
        return vitals if vitals and seen.at - vitals.at < _VITALS_SECONDS else None

    def record(self, observation: Observation) -> None:
        with self.transaction():
            if host := self.hosts.get(observation.name):
                before = self.seen_on(host.name)
                if observation.error:
                    observation = observation.but(last_heard_at=before.heard_at)
                self.observations.put(observation, is_news=observation.error != before.error)
                if host.rental and (work := self._work_in(observation)):
                    self.hosts.put(host.but(rental=host.rental.but(work=host.rental.work | work)), is_news=False)

    def _work_in(self, seen: Observation) -> dict[str, Work]:
        return {
            node.placement_name: Work(
                step=done.step,
                tokens=max(0, done.tokens - node.placement.tokens_before),
                run=node.run.id,
            )
            for node in self.nodes_on(seen.name)
            if node.placement and node.run and (status := seen.of(node)) and (done := status.progress).step
        }

    def first_step(self, run_id: str) -> int:
        """Where the run stood when the fleet came up, or when it first ran since."""
        with self.transaction():
            fleet = self.fleet()
            if run_id not in fleet.first_steps:
                fleet = fleet.but(first_steps=fleet.first_steps | {run_id: self.saved_step(run_id) or 0})
                self.fleets.put(fleet)
        return fleet.first_steps[run_id]

    def note_provider_problem(self, provider: str, problem: str | None) -> None:
        with self.transaction():
            fleet = self.fleet()
            problems = {name: text for name, text in (fleet.provider_problems | {provider: problem}).items() if text}
            if problems != fleet.provider_problems:
                self.fleets.put(fleet.but(provider_problems=problems))

    def add_incident(self, text: str, is_news: bool = True) -> None:
        with self.transaction():
            self.incidents.put(Incident(name=secrets.token_hex(8), at=time.time(), text=text, is_told=not is_news))
            self.incidents.keep_last(KEPT_INCIDENTS)

    def add_notice(self, text: str) -> None:
        """An incident that `status` warns of until the next `up`."""
        with self.transaction():
            self.fleets.update(self.name, lambda fleet: fleet.but(notices=(*fleet.notices[-19:], text)))
            self.add_incident(text)

    def rentals(self) -> list[Rental]:
        return [host.rental for host in self.hosts.all() if host.rental]

    def is_renting(self) -> bool:
        return bool(self.rentals() or self.fleet().vacancy)

    def missing_gpus(self) -> int:
        """Whatever may still be billing counts against the plan."""
        return self.fleet().rented_gpus - sum(rental.offer.gpus for rental in self.rentals())

    def host_of(self, rental: Rental) -> Host | None:
        """By the intent, because a host's name is used again."""
        return next(iter(self.hosts.where("$.rental.intent", rental.intent)), None)

    def change_rental(self, rental: Rental, **fields: object) -> None:
        with self.transaction():
            if (host := self.host_of(rental)) and host.rental:
                self.hosts.put(host.but(rental=host.rental.but(**fields)))

    def usd_per_hour(self) -> float:
        return round(sum(rental.usd_per_hour for rental in self.rentals()), 6)

    def usd_spent(self, now: float) -> float:
        """Since the fleet last came up."""
        return round(sum(rental.usd_spent(now) for rental in self.rentals_since(self.fleet().started_at)), 6)

    def rentals_since(self, since: float) -> list[Rental]:
        return [one for one in self.ended_rentals.all() if (one.ended_at or since) >= since] + self.rentals()

    def end_rental(self, name: str, now: float) -> None:
        with self.transaction():
            if (host := self.hosts.get(name)) and host.rental:
                self.ended_rentals.put(host.rental.but(ended_at=now, host=name))
                if host.to_be_replaced:
                    self.fleets.set(self.name, gpus_to_replace=self.fleet().gpus_to_replace + host.gpus)
                self.paths.forget_rental(host.rental.intent)
            self.remove_host(name)

    def remove_host(self, name: str) -> None:
        """Only once nothing can be running there: its identities become free to move."""
        with self.transaction():
            for node in self.nodes_on(name):
                self.nodes.set(node.name, placement=None)
            self.observations.delete(name)
            self.vitals.delete(name)
            self.hosts.delete(name)

    def add_identity(self, identity: Identity, wanted_name: str | None = None) -> Node:
        with self.transaction():
            # A key file without a record is skipped too: after a lost ledger it is the only copy.
            on_disk = [path.stem for path in self.paths.identity("any").parent.glob("*.key")]
            taken = on_disk + [node.name for node in self.nodes.all()]
            name = wanted_name if wanted_name and wanted_name not in taken else unused_name("node", taken)
            write_atomically(self.paths.identity(name), identity.file_bytes)
            self._sound_keys[identity.file_bytes] = identity
            self.nodes.put(node := Node(name=name, peer_id=identity.peer_id))
        return node

    def identity(self, node: Node) -> Identity:
        path = self.paths.identity(node.name)
        try:
            return self._sound_keys.get(data := path.read_bytes()) or Identity.parse(data)
        except (OSError, ValueError) as error:
            raise FleetError(f"the identity {path} cannot be read: {error}; restore it from a backup") from error

    def kept_files(self, node: str) -> dict[str, Path]:
        folder = self.paths.kept(node)
        return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}

    def saved_step(self, run_id: str) -> int | None:
        folders = checkpoint.newest_first(self.paths.checkpoints(run_id))
        return int(folders[0].name.removeprefix(checkpoint.PREFIX)) if folders else None

    def whole_checkpoint(self, run_id: str) -> Path | None:
        try:
            return checkpoint.newest_whole(self.paths.checkpoints(run_id))
        except checkpoint.DamagedCheckpoint as error:
            raise FleetError(f"{error}; restore it, or start again with --fresh") from error
