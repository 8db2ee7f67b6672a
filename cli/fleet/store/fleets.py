"""Everything that is stored about one fleet."""

import itertools
import secrets
from collections.abc import Iterable
from pathlib import Path

from fleet.errors import BadInput, FleetError
from fleet.market import BadMachine, Rental, Work
from fleet.model import Fleet, Host, Node, Observation
from fleet.store.ledger import Ledger, Table
from fleet.store.paths import FleetPaths, state_folder
from fleet_node.contract import checkpoint
from fleet_node.contract.files import write_atomically
from fleet_node.contract.identity import Identity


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
        self.ended_rentals = Table(ledger, name, "ended-rental", Rental, key="intent")
        self.bad_machines = Table(ledger, "", "bad-machine", BadMachine)  # all fleets share these

    def find(self) -> Fleet | None:
        fleet = self.fleets.get(self.name)
        if fleet and not fleet.renting_since and (rentals := self.rentals()):  # as version 1 counted it
            return fleet.but(renting_since=min(rental.created_at for rental in rentals))
        return fleet

    def fleet(self) -> Fleet:
        if fleet := self.find():
            return fleet
        raise BadInput(f"there is no fleet named {self.name!r}; `fleet list` shows those that exist")

    def create(self) -> Fleet:
        with self.transaction():
            fleet = self.find() or Fleet(name=self.name, id=secrets.token_hex(6))
            self.fleets.put(fleet)
        return fleet

    def nodes_on(self, host: str) -> list[Node]:
        return [node for node in self.nodes.all() if node.placement and node.placement.host == host]

    def idle_nodes(self) -> list[Node]:
        return [node for node in self.nodes.all() if not node.placement]

    def seen_on(self, host: str) -> Observation:
        return self.observations.get(host) or Observation(name=host, at=0)

    def record(self, observation: Observation) -> None:
        with self.transaction():
            if host := self.hosts.get(observation.name):
                self.observations.put(observation)
                if host.rental and (work := self._work_in(observation)):
                    self.hosts.put(host.but(rental=host.rental.but(work=host.rental.work | work)))

    def _work_in(self, seen: Observation) -> dict[str, Work]:
        return {
            node.placement_name: Work(step=done.step, tokens=max(0, done.tokens - node.placement.tokens_before))
            for node in self.nodes_on(seen.name)
            if node.placement and (status := seen.of(node)) and (done := status.progress).step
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

    def add_notice(self, text: str) -> None:
        self.fleets.update(self.name, lambda fleet: fleet.but(notices=(*fleet.notices[-19:], text)))

    def rentals(self) -> list[Rental]:
        return [host.rental for host in self.hosts.all() if host.rental]

    def host_of(self, rental: Rental) -> Host | None:
        """By the intent, because a host's name is used again."""
        return self.hosts.find("$.rental.intent", rental.intent)

    def change_rental(self, rental: Rental, **fields: object) -> None:
        with self.transaction():
            if (host := self.host_of(rental)) and host.rental:
                self.hosts.put(host.but(rental=host.rental.but(**fields)))

    def usd_per_hour(self) -> float:
        return round(sum(rental.usd_per_hour for rental in self.rentals()), 6)

    def usd_spent(self, now: float) -> float:
        """Since the fleet last came up."""
        since = self.fleet().started_at
        ended = [rental for rental in self.ended_rentals.all() if (rental.ended_at or now) >= since]
        return round(sum(rental.usd_spent(now) for rental in ended + self.rentals()), 6)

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
            self.hosts.delete(name)

    def add_identity(self, identity: Identity) -> Node:
        with self.transaction():
            # A key file without a record is skipped too: after a lost ledger it is the only copy.
            on_disk = [path.stem for path in self.paths.identity("any").parent.glob("*.key")]
            name = unused_name("node", on_disk + [node.name for node in self.nodes.all()])
            write_atomically(self.paths.identity(name), identity.file_bytes)
            self.nodes.put(node := Node(name=name, peer_id=identity.peer_id))
        return node

    def identity(self, node: Node) -> Identity:
        path = self.paths.identity(node.name)
        try:
            return Identity.parse(path.read_bytes())
        except (OSError, ValueError) as error:
            raise FleetError(f"the identity {path} cannot be read: {error}; restore it from a backup") from error

    def saved_step(self, run_id: str) -> int | None:
        folders = checkpoint.newest_first(self.paths.checkpoints(run_id))
        return int(folders[0].name.removeprefix(checkpoint.PREFIX)) if folders else None

    def whole_checkpoint(self, run_id: str) -> Path | None:
        try:
            return checkpoint.newest_whole(self.paths.checkpoints(run_id))
        except checkpoint.DamagedCheckpoint as error:
            raise FleetError(f"{error}; restore it, or start again with --fresh") from error
