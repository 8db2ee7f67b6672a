"""Turns what is wrong with the hosts into a change of the wanted fleet. `converge` does the rest."""

import time
from collections.abc import Hashable, Mapping, Sequence

from fleet import units
from fleet.errors import BadInput, FleetError
from fleet.model import Host, Node, Observation, Tries
from fleet.ops import accounts, rejection
from fleet.ops.converge import Converge, locked
from fleet.ops.parallel import Report
from fleet.ops.survey import survey
from fleet.plan import healing
from fleet.store.fleets import Store
from fleet_node.contract.status import UNDER_WAY

ASK_SECONDS = 30.0


class Healer:
    """Lengths of time are by a clock that stands still while this machine sleeps."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._unwell_since: dict[Hashable, float] = {}
        self._answering: dict[str, tuple[float, float]] = {}
        """By provider: since when it has answered without a break, and when it last did."""

    def ask_providers(self) -> None:
        """A host's silence says something of the host only while its provider can be heard."""
        store = self._store
        for name in {host.provider for host in store.hosts.all() if host.rental and store.seen_on(host.name).error}:
            try:
                accounts.connect(name).rentals()
            except FleetError:
                self._answering.pop(name, None)
            else:
                now = time.monotonic()
                since, last = self._answering.get(name, (now, now))
                self._answering[name] = since if now - last < 4 * ASK_SECONDS else now, now

    def heal(self, now: float, awake_seconds: float) -> None:
        store, earlier = self._store, self._unwell_since
        self._unwell_since = {}

        def since(what: Hashable) -> float:
            return self._unwell_since.setdefault(what, earlier.get(what, awake_seconds))

        with store.transaction():
            if not store.fleet().active:
                return
            hosts = [(one.host, one.nodes, one.seen) for one in survey(store) if one.nodes]
            remote = [seen for host, _, seen in hosts if host.provider != "local"]
            are_all_silent = len(remote) > 1 and all(seen.error for seen in remote)
            for host, nodes, seen in hosts:
                symptoms = {
                    node.name: symptom
                    for node in nodes
                    if host.state != "pending" and (symptom := healing.symptom(node, seen))
                    if awake_seconds - since((node.placement_name, host.repairs)) >= healing.PATIENCE_SECONDS
                }
                silence = 0.0
                if seen.error and host.rental:
                    silent_since = since(host.rental.intent)
                    answering_since, answered_at = self._answering.get(host.provider, (0, 0))
                    silence = answered_at - max(silent_since, answering_since)
                action = healing.treat(host, symptoms, silence, are_all_silent, now)
                self._act(host, action, now) if action else self._note_recovery(host, nodes, seen, now)
            self._fill_vacancy(now)

    def _act(self, host: Host, action: healing.Restart | healing.Replace, now: float) -> None:
        store = self._store
        if isinstance(action, healing.Replace):
            rejection.give_up(store, host, action.reason, is_machines_fault=True)
            return
        repairs = Tries(count=host.repairs.count + 1, at=now)
        store.hosts.set(host.name, state="pending", restarts=tuple(action.reasons), repairs=repairs)
        again = f" (try {repairs.count})" if host.repairs.count else ""
        for node, reason in action.reasons.items():
            text = f"{node} on {host.name} {reason}, so fleet restarts it{again}"
            store.add_incident(text, is_news=repairs.count <= healing.MOST_REPAIRS)

    def _note_recovery(self, host: Host, nodes: Sequence[Node], seen: Observation, now: float) -> None:
        if not host.repairs.count or host.leaving or any(seen.health(node) not in UNDER_WAY for node in nodes):
            return
        if host.state == "failed":
            self._store.hosts.set(host.name, state="ready", problem=None)
            self._store.add_incident(f"{host.name} trains again")
        elif host.state == "ready" and now - host.repairs.at > healing.CALM_SECONDS:
            self._store.hosts.set(host.name, repairs=Tries())

    def _fill_vacancy(self, now: float) -> None:
        store, fleet = self._store, self._store.fleet()
        if not (vacancy := fleet.vacancy):
            return
        sound = sum(host.gpus for host in store.hosts.all() if host.rental and host.has_trained and not host.leaving)
        if sound >= fleet.rented_gpus or fleet.renting_halted:
            store.fleets.put(fleet.but(vacancy=None))
        elif now - vacancy.heard_at > healing.VACANCY_SECONDS:
            store.fleets.put(fleet.but(vacancy=None))
            store.add_notice(f"no replacement for {units.count(vacancy.gpus, 'GPU')} came within a day")
        elif store.missing_gpus() > 0 and not fleet.gpus_to_replace and healing.is_due(vacancy.tries, now):
            coming = sum(host.gpus for host in store.hosts.all() if host.rental and not host.has_trained)
            tried = vacancy.but(tries=Tries(count=vacancy.tries.count + 1, at=now))
            store.fleets.put(fleet.but(gpus_to_replace=max(0, vacancy.gpus - coming), vacancy=tried))


def restart(store: Store, nodes: Sequence[Node], report: Report) -> Mapping[str, str]:
    """Each saves, stops and resumes. Returns what went wrong, by host."""
    with locked(store, report):
        with store.transaction():
            names, placed = {node.name for node in nodes}, store.placed_nodes()
            staying = [host for host in store.hosts.all() if not host.leaving]
            chosen = {h.name: [node.name for node in placed.get(h.name, []) if node.name in names] for h in staying}
            if not any(chosen.values()):
                raise BadInput(f"fleet {store.name} is running none of those nodes; `fleet up` starts them")
            for host, its_nodes in chosen.items():
                if its_nodes:
                    store.hosts.set(host, state="pending", restarts=tuple(its_nodes), repairs=Tries())
        (converge := Converge(store, report)).run()
        return converge.problems
