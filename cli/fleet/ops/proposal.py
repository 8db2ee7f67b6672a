"""Works out what an `up` would do. It looks at hosts and markets, and changes neither."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from fleet import config, units
from fleet.errors import BadInput, FleetError, HostError
from fleet.market import Offer
from fleet.model import Base, Bundle, Facts, Fleet, Host, Node
from fleet.ops import models, shopping
from fleet.ops.machine import Machine
from fleet.ops.parallel import Report, on_each
from fleet.ops.rentals import Rentals
from fleet.plan import cheapest, hardware, money, offers, swarm
from fleet.plan.copies import Berth
from fleet.plan.hosting import plan_host
from fleet.plan.placing import Assignment, DoesNotFit, Job, share_out
from fleet.settings import Address, Login, Settings
from fleet.store.fleets import Store, unused_name
from fleet.store.keys import Invitation

_PROBE_SECONDS = 120


@dataclass
class Proposal:
    fleet: Fleet
    fresh: bool
    before: list[Host]
    hosts: list[Host] = field(default_factory=list)
    """Owned hosts, and the rentals that stay."""
    rent: list[Offer] = field(default_factory=list)
    hours: float = 0.0
    """How long those are expected to run."""
    unfunded: str | None = None
    nodes: list[tuple[str, Assignment]] = field(default_factory=list)
    copies: list[tuple[str, Berth]] = field(default_factory=list)
    changes: dict[str, list[str]] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    invitation: Invitation | None = None

    @property
    def sharing(self) -> swarm.Way | None:
        """As it should turn out. A firewall may yet shut a door."""
        training = {name for name, _ in self.nodes}
        if len(training) < 2 and not self.invitation:
            return "one-host" if len(self.nodes) > 1 else None
        has_door = any(host.has_door for host in self.hosts if host.name in training)
        return "direct" if self.invitation or has_door or any(offer.has_door for offer in self.rent) else "bridge"

    @property
    def leave(self) -> list[Host]:
        staying = {host.name for host in self.hosts}
        return [host for host in self.before if host.name not in staying]

    @property
    def usd_per_hour(self) -> float:
        kept = sum(host.rental.usd_per_hour for host in self.hosts if host.rental)
        return round(kept + sum(offer.usd_per_hour for offer in self.rent), 6)

    @property
    def needs_consent(self) -> bool:
        return bool(self.rent or self.changes or any(host.rental for host in self.leave))


def owned_hosts(settings: Settings) -> list[Host]:
    here = [Host(name="local", provider="local")] if settings.uses_local else []
    logins = {name: settings.logins.get(name) or Login(address=Address.parse(name)) for name in settings.host}
    return here + [
        Host(name=name, provider="ssh", address=login.address, ssh_key=login.key or settings.ssh_key)
        for name, login in logins.items()
    ]


def _examine(store: Store, hosts: Sequence[Host]) -> list[tuple[Facts, Address | None] | FleetError]:
    def examine(host: Host) -> tuple[Facts, Address | None]:
        with Machine(store, host) as machine:
            return machine.facts, machine.door

    return on_each(hosts, examine, _PROBE_SECONDS)


def retire_runs(node: Node) -> Node:
    return node.but(runs=tuple(record.but(retired=True) for record in node.runs))


class Proposer:
    def __init__(
        self, store: Store, options: config.Options, report: Report, task: str | None, bundle: Bundle | None
    ) -> None:
        self._store, self._report, self._rentals = store, report, Rentals(store)
        fresh = config.is_on(options, "fresh")
        stored = store.find() or Fleet(name=store.name, id="")
        self._settings = settings = config.apply(options, stored.settings)
        self._image_before = stored.settings.rental_image
        self._check_settings()
        self._job = Job(settings, self._base(stored, fresh), task, bundle)
        self._check_ledger()
        self._nodes = [retire_runs(node) if fresh else node for node in store.nodes.all()]
        now, is_renting = time.time(), stored.active and bool(store.rentals())
        fleet = stored.but(
            settings=settings,
            base=self._job.base,
            task=task,
            bundle=bundle,
            started_at=stored.started_at if stored.active else now,
            renting_since=stored.renting_since if is_renting else now,
        )
        self._proposal = Proposal(fleet, fresh, store.hosts.all())

    def propose(self) -> Proposal:
        proposal = self._proposal
        facts = self._share_owned_hosts()
        wanted = self._choose_rentals()
        self._assign_nodes(facts)
        if not (proposal.nodes or proposal.copies) and (proposal.problems or not proposal.before):
            causes = [f"{name}: {problem}" for name, problem in proposal.problems.items()]
            raise FleetError("\n".join(causes)) if causes else BadInput("these options leave no node to start")
        price = money.price_to_confirm(proposal.fleet, proposal.usd_per_hour, bool(proposal.rent))
        proposal.fleet = proposal.fleet.but(rented_gpus=wanted, confirmed_usd_per_hour=price)
        self._check_limits()
        self._check_logins()
        return proposal

    def _check_logins(self) -> None:
        """A name that came to mean another machine would leave its nodes running on the first."""
        before = {host.name: host for host in self._proposal.before if self._nodes_on(host.name)}
        for host in (host for host in self._proposal.hosts if not host.rental and host.name in before):
            if host.address != before[host.name].address:
                raise BadInput(
                    f"{host.name} runs nodes at another address; `fleet down --host {host.name}` first, "
                    "with --forget if that machine is gone"
                )

    def _check_settings(self) -> None:
        settings = self._settings
        if "ssh" in settings.provider and not settings.host:
            raise BadInput("--provider ssh needs a host: add --host user@address:port, or --inventory FILE")
        if settings.ssh_key and not settings.ssh_key.is_file():
            raise BadInput(f"--ssh-key {settings.ssh_key}: there is no such file")
        if settings.runtime == "docker" and not settings.host:
            raise BadInput("--runtime docker is for hosts given by --host; local nodes and rentals run as processes")
        if settings.workload and settings.steps:  # it would lift the time limit, and never be reached
            raise BadInput("--steps cannot end a workload; limit it with --for or --budget, and give --steps none")
        if settings.workload and settings.trains and not settings.workload.vram and settings.device != "cpu":
            raise BadInput(
                "beside nodes, the workload has to state its `vram`, so that they leave it room; or --task none"
            )
        shopping.markets_to_rent_from(settings)

    def _base(self, stored: Fleet, fresh: bool) -> Base | None:
        name = self._settings.model
        if not self._settings.trains:
            return stored.base
        if name and stored.base and stored.base.weights.name == name and not (fresh or models.is_folder(name)):
            return stored.base
        return models.resolve(name) if name else None

    def _check_ledger(self) -> None:
        """A new watcher gets this command's API keys, so they must be able to release what is rented."""
        for failure in self._rentals.refresh_all():
            raise failure
        for name, absence in self._rentals.absences.items():
            if absence == "other-account":
                raise BadInput(f"{name}: {self._rentals.why_unsure(name)}")

    def _nodes_on(self, host: str) -> list[Node]:
        return [node for node in self._nodes if node.placement and node.placement.host == host]

    def _share_owned_hosts(self) -> dict[str, Facts]:
        proposal, job, settings = self._proposal, self._job, self._settings
        hosts = owned_hosts(settings)
        for host in hosts:
            self._report(host.name, "probing")
        facts, doors, cards, cpu_hosts = {}, {}, {}, []
        for host, outcome in zip(hosts, _examine(self._store, hosts), strict=True):
            if isinstance(outcome, FleetError):
                self._set_aside(host, str(outcome))
                continue
            found, doors[host.name] = outcome
            facts[host.name] = found
            usable, faults = job.usable_cards(found, self._nodes_on(host.name))
            if job.trains_without_cards(found):
                cpu_hosts.append(host.name)
            elif usable:
                cards[host.name] = usable
                proposal.notes += [f"{host.name}: {fault}" for fault in faults]
            else:
                self._set_aside(host, f"{found.gpu_error or '; '.join(faults)}; --device cpu trains without a GPU")
        if settings.gpus and not (cards or settings.markets or settings.device == "cpu" or proposal.problems):
            raise BadInput(f"--gpus {settings.gpus}: no GPU was found; use --nodes for CPU nodes, or name a --provider")
        if settings.nodes and not cpu_hosts:
            proposal.notes.append("--nodes applies to hosts without GPUs, and there are none; see --nodes-per-gpu")
        # What a host that does not answer was running still counts, so nothing is rented or started in its place.
        held_gpus = sum(host.gpus for host in proposal.hosts)
        held_nodes = sum(host.share.cpu_nodes for host in proposal.hosts if host.share)
        gpus, nodes = settings.gpus and max(0, settings.gpus - held_gpus), settings.nodes
        shares = share_out(cards, cpu_hosts, gpus, nodes and max(0, nodes - held_nodes))
        proposal.hosts += [one.but(share=shares[one.name], door=doors[one.name]) for one in hosts if one.name in shares]
        return facts

    def _set_aside(self, host: Host, problem: str) -> None:
        """Whatever runs there is left alone."""
        proposal = self._proposal
        stored = next((old for old in proposal.before if old.name == host.name and self._nodes_on(old.name)), None)
        others = [other for other in proposal.hosts if other.name != host.name]
        host = host.but(share=stored and stored.share, door=stored and stored.door)
        proposal.hosts = [*others, host.but(state="failed", problem=problem)]
        proposal.problems[host.name] = problem

    def _choose_rentals(self) -> int:
        """Returns how many cards are wanted from the markets."""
        proposal, settings = self._proposal, self._settings
        owned = sum(host.gpus for host in proposal.hosts)
        wanted = 1 if settings.gpus is None else max(0, settings.gpus - owned)
        if not settings.markets:
            if settings.gpus and wanted and settings.device != "cpu" and not proposal.problems:
                proposal.problems["--gpus"] = f"the hosts have only {units.count(owned, 'usable GPU')}"
            return 0
        kept = self._rentals_to_keep(wanted)
        if kept and settings.workload_image and settings.rental_image != self._image_before:
            proposal.notes.append("a rental keeps the image that it was rented with; `fleet down` first to change it")
        proposal.hosts += [host.but(ssh_key=settings.ssh_key, state="pending", problem=None) for host in kept]
        if (short := wanted - sum(host.gpus for host in kept)) > 0:
            room = (settings.max_price or math.inf) - proposal.usd_per_hour
            choice = shopping.choose(self._store, proposal.fleet, proposal.hosts, short, self._idle_nodes(), room)
            proposal.rent, proposal.hours, proposal.unfunded = choice.offers, choice.hours, choice.unfunded
            proposal.notes += [*choice.notes, *filter(None, [choice.unfunded])]
        return wanted

    def _rentals_to_keep(self, gpus: int) -> list[Host]:
        """The cheapest of those that are still asked for."""
        settings, held = self._settings, {}
        for host in sorted(self._proposal.before, key=lambda host: not host.has_trained):
            if (rental := host.rental) and host.provider in settings.markets and not host.leaving:
                offer = rental.offer.but(id=host.name, machine=None, stock=1)
                if rental.trouble != "stopped" and hardware.is_asked_for(offer.gpu_model, offer.vram_mib, settings):
                    held[offer] = rental.usd_per_hour
        best = cheapest.cheapest(list(held), gpus, held.__getitem__)
        names = {offer.id for offer in (held if best is None else best)}
        return [host for host in self._proposal.before if host.name in names]

    def _idle_nodes(self) -> list[Node]:
        staying = {host.name for host in self._proposal.hosts}
        return [node for node in self._nodes if not node.placement or node.placement.host not in staying]

    def _assign_nodes(self, facts: dict[str, Facts]) -> None:
        proposal, idle = self._proposal, self._idle_nodes()

        def add(name: str, berths: Sequence[Berth] = (), assignments: Sequence[Assignment] = ()) -> None:
            proposal.copies += [(name, berth) for berth in berths]
            proposal.nodes += [(name, assignment) for assignment in assignments]
            taken = [one.node for one in berths] + [one.node for one in assignments]
            idle[:] = [node for node in idle if all(node is not other for other in taken)]

        def add_rental(name: str, offer: Offer, here: list[Node]) -> None:
            add(name, berths=offers.expected_copies(offer, self._job, here, idle))
            add(name, assignments=offers.expected_nodes(offer, self._job, here, idle))

        for host in [host for host in proposal.hosts if host.state != "failed"]:
            here = self._nodes_on(host.name)
            try:
                if host.rental:
                    add_rental(host.name, host.rental.offer, here)
                    continue
                plan = plan_host(host, facts[host.name], self._job, here)
                add(host.name, plan.berths(here, idle), plan.assign(here, idle))
            except HostError as error:
                if host.rental and isinstance(error, DoesNotFit):
                    raise FleetError(f"{host.name}: {error}; or release it with `fleet down`") from error
                self._set_aside(host, str(error))
                continue
            if plan.changes:
                proposal.changes[host.name] = list(plan.changes.values())
                proposal.hosts[proposal.hosts.index(host)] = host.but(agreed_changes=tuple(plan.changes))
        names = [host.name for host in proposal.hosts]
        for offer in proposal.rent:
            names.append(unused_name(offer.provider, names))
            add_rental(names[-1], offer, [])

    def _check_limits(self) -> None:
        proposal, now = self._proposal, time.time()
        if (most := self._settings.max_price) is not None and proposal.usd_per_hour > most:
            cost = units.usd(proposal.usd_per_hour)
            raise FleetError(f"the cheapest plan costs {cost} an hour, above --max-price {units.usd(most)}")
        spent = self._store.usd_spent(now) if proposal.fleet.active else 0
        if reason := money.limit_reached(proposal.fleet, proposal.usd_per_hour > 0, spent, now):
            raise BadInput(f"the fleet is already past {reason}, which counts from when it came up; raise it")
        upfront = sum(offer.usd_for(0) for offer in proposal.rent)
        if (budget := self._settings.budget) is not None and spent + upfront >= budget:
            raise FleetError(f"downloads and minimum rental times would cost {units.usd(upfront)}; raise --budget")
