"""Random operations on two fleets and four marketplaces, with kills and faults. SCHEDULES says how many to run."""

import os
from collections import Counter

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from fleet.environment import MARKETS
from fleet.store.fleets import Store
from tests.rig.dry_dock import KILLED
from tests.rig.markets import Machine
from tests.rig.markets.server import SPOILS

MACHINES = [
    Machine("1", 0.10, real_gpus=0),
    Machine("2", 0.21, gpus=2),
    Machine("3", 0.105, wire={"rentable": False}),
    *(Machine(str(n), 0.11) for n in range(4, 9)),
]
USD_A_GPU = 0.15
fleets = st.sampled_from(["default", "default", "second"])
kills = st.none() | st.integers(0, 60)
spoils = st.sampled_from([*(spoil for spoil in SPOILS if spoil != "delay"), (500, "oops"), (429, ""), (400, "no")])
faults = st.lists(
    st.tuples(st.sampled_from(["create", "release", "list", "any"]), spoils, st.integers(1, 4)), max_size=2
)


class Renter(RuleBasedStateMachine):
    def __init__(self, dock, finished):
        super().__init__()
        self.dock, self.finished, self.excesses, self.tally = dock, finished, [], Counter()
        self.most_gpus = dict.fromkeys(["default", "second"], 0)
        """What each fleet may hold when it rents: the largest plan that may be the stored one."""

    @initialize(
        names=st.lists(st.sampled_from(MARKETS), min_size=1, max_size=2, unique=True), lag=st.sampled_from([0, 90])
    )
    def open_accounts(self, names, lag):
        self.dock.start_again(MACHINES)
        self.names, self.markets = names, [self.dock.markets[name] for name in names]
        self.ids = {name: Store(name).create().id for name in self.most_gpus}
        self.others = {m.add_rental(tags).id for m in self.markets for tags in (None, m.tags_of("f" * 12, "f" * 16))}
        for market in self.markets:
            market.listing_lag, market.on_create = lag, lambda market=market: self.check_plan(market)

    def held(self, fleet):
        return [r for market in self.markets for r in list(market.rentals.values()) if self.ids[fleet] in str(r.tags)]

    def check_plan(self, market):
        newest = list(market.rentals.values())[-1]
        [fleet] = [name for name, id in self.ids.items() if id in str(newest.tags)]
        held, most = [rented.machine for rented in self.held(fleet)], self.most_gpus[fleet]
        # A plan may have a card more than was asked for, where a pair is cheaper than what it replaces.
        if sum(one.gpus for one in held) >= most + 2 or sum(one.usd for one in held) > most * USD_A_GPU:
            self.excesses.append((fleet, most, held))

    def attempt(self, operation, kill, faults):
        for market in self.markets:
            for route, fault, times in faults:
                market.faults[route] += [fault] * times
        code = operation() if kill is None else self.dock.killed_at(kill, operation)
        for market in self.markets:
            market.faults.clear()
        self.tally.update({"operations": 1, "kills": code == KILLED, "exits with 3": code == 3})
        return code

    @rule(fleet=fleets, gpus=st.integers(1, 3), kill=kills, faults=faults)
    def up(self, fleet, gpus, kill, faults):
        self.most_gpus[fleet] = max(self.most_gpus[fleet], gpus)
        flags = {"provider": ",".join(self.names), "gpus": gpus, "max_price": gpus * USD_A_GPU}
        if self.attempt(lambda: self.dock.up(fleet, **flags), kill, faults) == 0:
            self.most_gpus[fleet] = gpus

    @rule(fleet=fleets, kill=kills, faults=faults)
    def down(self, fleet, kill, faults):
        code = self.attempt(lambda: self.dock.down(fleet), kill, faults)
        assert code in (3, KILLED) or not self.held(fleet)
        if code == 0:
            self.most_gpus[fleet] = 0

    @rule(fleet=fleets, minutes=st.sampled_from([1, 6, 25 * 60]), kill=kills, faults=faults)
    def watch(self, fleet, minutes, kill, faults):
        self.dock.clock.sleep(minutes * 60)
        self.attempt(lambda: self.dock.watch(fleet), kill, faults)

    @rule(fleet=fleets, stop=st.booleans())
    def use_the_console(self, fleet, stop):
        for rented in self.held(fleet)[:1]:
            rented.state = "stopped"
            for market in [] if stop else self.markets:
                market.delete(rented.id)

    @rule()
    def sweep(self):
        before = [set(market.released) for market in self.markets]
        self.dock.sweep()
        assert [market.released for market in self.markets] == before  # the ledger has every rental, so none is stray

    @invariant()
    def no_rental_is_past_the_plan_forgotten_or_anothers(self):
        assert not self.excesses
        intents = [rental.intent for rental in self.dock.in_ledger()]
        for market in self.markets:
            market.catch_up()
            assert not self.others & market.released
        assert all(any(intent in str(one.tags) for intent in intents) for f in self.ids for one in self.held(f))

    def teardown(self):
        if hasattr(self, "ids"):
            self.dock.wait_out_the_grace()
            for fleet in self.ids:
                assert self.dock.down(fleet) == 0, self.dock.problems
            assert {id for market in self.markets for id in market.rentals} == self.others
            self.finished.append(self.tally + Counter(rentals=sum(len(market.orders) for market in self.markets)))


def test_random_schedules(dock_at):
    dock, finished = dock_at(MARKETS, MACHINES), []
    renter = seed(int(os.environ.get("SEED", 0)))(lambda: Renter(dock, finished))
    count = int(os.environ.get("SCHEDULES", 40))
    # Threads make a failure hard to repeat, so shrinking it would take long and show little.
    options = {"stateful_step_count": 8, "phases": [Phase.generate], "suppress_health_check": list(HealthCheck)}
    run_state_machine_as_test(renter, settings=settings(max_examples=count, **options))
    print(f"{len(finished)} schedules", dict(sum(finished, Counter())))
    assert len(finished) >= count
