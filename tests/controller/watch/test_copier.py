import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.errors import HostError
from fleet.model import Host, Observation
from fleet.plan import backups, sizing
from fleet.store.fleets import Store
from fleet.watch import copier
from tests import builders
from tests.rig.dry_dock import Clock

NODE = builders.node(host="h")


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(copier, "time", clock := Clock())
    return clock


@pytest.fixture
def copies_in(clock, monkeypatch):
    (store := Store("default")).create()
    store.nodes.put(NODE)
    store.hosts.put(host := Host(name="h", provider="ssh", state="ready"))
    seen = Observation(name="h", at=0, nodes={NODE.name: builders.status(checkpoint_step=1)})

    def copies_in(minutes, failures=0):
        copies, work = [], copier.Copier(store, copier.Bandwidth())

        def save(machine, node, with_optimiser, pace):
            copies.append((minute, with_optimiser))
            if len(copies) <= failures:
                raise HostError("cut short")

        monkeypatch.setattr(copier, "save_checkpoint", save)
        for minute in range(minutes):  # noqa: B007 - `save` reads it
            work.keep_current(types.SimpleNamespace(host=host), [NODE], seen)
            work._copy and work._copy.result()
            clock.sleep(60)
        return copies

    return copies_in


def test_adapters_come_home_every_five_minutes_and_the_optimiser_every_hour(copies_in):
    assert copies_in(66) == [(minute, minute % 60 == 0) for minute in range(0, 66, 5)]


def test_a_copy_that_fails_is_tried_again_soon_and_told_once(copies_in):
    assert copies_in(8, failures=2) == [(0, True), (1, True), (2, True), (7, False)]
    assert len(Store("default").incidents.all()) == 1


def test_copies_wait_for_their_share_of_the_bandwidth(monkeypatch):
    waits = []
    monkeypatch.setattr(copier, "time", types.SimpleNamespace(monotonic=lambda: 100, sleep=waits.append))
    bandwidth = copier.Bandwidth()
    for _ in range(3):
        bandwidth.take(2**20, 4)
    assert waits == [0, 0.25, 0.5]


@given(st.lists(st.sampled_from(list(sizing.GPU_LADDER)), min_size=1, max_size=200), st.integers(1, 100))
def test_intervals_stretch_exactly_as_far_as_the_bandwidth_needs(models, cap):
    nodes = [builders.node(model=model, host="h") for model in models]
    every = backups.intervals(nodes, cap)
    share = every.bytes_per_hour(sum(map(backups.lora_parameters, nodes))) / 3600 / (cap * 2**20)
    assert every.adapter >= 300 and every.optimiser >= 3600
    assert share <= 1 if every.adapter == 300 else share == pytest.approx(1)
