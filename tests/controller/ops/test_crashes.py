"""Whatever happens to an `up` or a `down`, and whenever, no rental goes past the plan or is forgotten."""

import itertools
import threading
import time

import pytest

from fleet.environment import MARKETS
from fleet.providers import api
from fleet.store.fleets import Store
from tests.rig.dry_dock import KILLED
from tests.rig.markets import Machine
from tests.rig.markets.server import SPOILS

# The cheapest has no card, so every `up` also releases and replaces a rental.
MACHINES = [Machine("1", 0.10, real_gpus=0), *(Machine(str(n), 0.10 + n / 1000) for n in range(2, 9))]
GPUS, MOST_USD = 2, 0.25


class Case:
    """One account, on which another tool and another fleet have a rental each."""

    def __init__(self, dock):
        self.dock, [self.market] = dock, dock.markets.values()
        dock.start_again(MACHINES)
        self.others = {self.market.add_rental(tags).id for tags in (None, self.market.tags_of("f" * 12, "f" * 16))}
        self.peaks = []
        self.market.on_create = lambda: self.peaks.append([rented.machine.usd for rented in self.ours()])

    def ours(self):
        return [rented for rented in list(self.market.rentals.values()) if rented.id not in self.others]

    def up(self):
        return self.dock.up(gpus=GPUS, max_price=MOST_USD)

    def check_down(self, code):
        """It left nothing, or it exited 3 with all that is left in the ledger and a later one ends that."""
        dock, market = self.dock, self.market
        market.faults.clear()
        dock.wait_out_the_grace()
        if code == 3:
            intents = [rental.intent for rental in dock.in_ledger()]
            assert all(any(intent in str(rented.tags) for intent in intents) for rented in self.ours())
            assert dock.down() == 0, dock.problems
        assert not self.ours() and not dock.in_ledger()
        assert all(len(prices) <= GPUS and sum(prices) <= MOST_USD for prices in self.peaks), self.peaks
        assert self.others <= set(market.rentals) and not self.others & market.released


@pytest.fixture(params=MARKETS)
def dock(request, dock_at):
    dock = dock_at([request.param], MACHINES)
    case = Case(dock)  # undisturbed, and it loads whatever the forks would each have to
    assert case.up() == 0 and len(case.market.orders) == 3 and len(case.ours()) == GPUS, dock.problems
    dock.calls_of_up = len(case.market.calls)
    assert dock.down() == 0
    dock.calls = len(case.market.calls)
    case.check_down(0)
    return dock


@pytest.mark.parametrize(("then", "listing_lag"), [("down", 0), ("down", 120), ("watch", 0), ("up", 0)])
def test_up_is_killed_at_each_call_and_write(dock, then, listing_lag):
    for event in itertools.count():
        case = Case(dock)
        case.market.listing_lag = listing_lag
        code = dock.killed_at(event, case.up)
        {"down": lambda: None, "watch": dock.watch, "up": case.up}[then]()
        case.check_down(dock.down())
        if code != KILLED:
            break
    assert event > 2 * dock.calls_of_up


def test_down_is_killed_at_each_call_and_write(dock):
    for event in itertools.count():
        case = Case(dock)
        assert case.up() == 0
        code = dock.killed_at(event, dock.down)
        assert dock.down() == 0
        case.check_down(0)
        if code != KILLED:
            break
    assert event > 10


def test_down_arrives_at_each_call_and_write_of_an_up_that_is_healing(dock):
    for event in itertools.count():
        case, events, outcome = Case(dock), itertools.count(), []
        downing = threading.Thread(target=lambda outcome=outcome: outcome.append(dock.down()))

        def interrupt(event=event, events=events, downing=downing):
            if next(events) == event:
                downing.start()
                time.sleep(0.005)  # so that it gets in before the next event, unless this one holds the ledger

        (store := Store("default")).create()
        wanted, note_peak = [], case.market.on_create
        case.market.on_create = lambda note=note_peak, wanted=wanted, store=store: (
            note(),
            wanted.append(store.fleet().active),
        )
        dock.on_event = interrupt
        case.up()
        dock.on_event = lambda: None
        if not downing.ident:
            break
        downing.join()
        assert wanted.count(False) <= 1  # the create that was on its way
        # An `up` that has not yet stored its plan is the later of the two commands.
        case.check_down(dock.down() if store.fleet().active else outcome[0])
    assert event > 2 * dock.calls_of_up


@pytest.mark.parametrize("fault", [*SPOILS, (500, "oops"), (429, "slow down")], ids=str)
def test_each_reply_is_spoilt(dock, monkeypatch, fault):
    for call in range(dock.calls):
        case = Case(dock)
        case.market.faults["any"] = [None] * call + [fault]
        with monkeypatch.context() as patch:
            patch.setattr(api, "TIMEOUT_SECONDS", 0.1 if fault == "delay" else 30)
            case.up()
            code = dock.down()
        case.check_down(code)
