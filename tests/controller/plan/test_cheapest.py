import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.plan.cheapest import best_value, by_the_hour, cheapest, most_cards
from tests.builders import offer

offers = st.builds(
    offer,
    usd=st.integers(0, 300).map(lambda cents: cents / 100),
    gpus=st.integers(1, 8),
    machine=st.sampled_from(["a", "b", "c", "d", "e", None]),
    provider=st.sampled_from(["vast", "quickpod"]),
    min_minutes=st.sampled_from([0, 10, 600]),
    disk_gb=st.integers(0, 100),
    disk_usd_per_gb_hour=st.sampled_from([0, 0.001]),
    download_gb=st.integers(0, 50),
    usd_per_gb_in=st.sampled_from([0, 0.04]),
    upload_gb_per_hour=st.integers(0, 5),
    usd_per_gb_out=st.sampled_from([0, 0.04]),
)


def bill(chosen, hours):
    return sum(
        (o.machine_usd_per_hour + o.disk_gb * o.disk_usd_per_gb_hour) * max(hours, o.min_minutes / 60)
        + o.download_gb * o.usd_per_gb_in
        + o.upload_gb_per_hour * hours * o.usd_per_gb_out
        for o in chosen
    )


def can_be_rented_together(chosen):
    pairs = itertools.combinations(chosen, 2)
    return not any(
        a.machine and (a.provider, a.machine) == (b.provider, b.machine) and a.gpus != b.gpus for a, b in pairs
    )


@settings(max_examples=300)
@given(st.lists(offers, max_size=7), st.integers(1, 20), st.sampled_from([0.25, 3, 24]))
def test_the_plan_equals_brute_force(market, gpus, hours):
    market = [one.but(id=str(index), stock=1 if one.machine else 1 + index % 2) for index, one in enumerate(market)]
    counts = itertools.product(*(range(one.stock + 1) for one in market))
    every = ([one for one, times in zip(market, taken, strict=True) for _ in range(times)] for taken in counts)
    possible = list(filter(can_be_rented_together, every))
    enough = [chosen for chosen in possible if sum(one.gpus for one in chosen) >= gpus]

    chosen = best_value(market, gpus, lambda _: hours, float("inf"))

    assert most_cards(market) == max(sum(one.gpus for one in some) for some in possible)
    if not enough:
        assert chosen is None
    else:
        assert sorted(chosen, key=lambda one: one.id) in enough
        assert bill(chosen, hours) == pytest.approx(min(bill(some, hours) for some in enough))


def test_it_is_not_greedy():
    market = [offer("four", 0.36, 4), offer("three", 0.30, 3), offer("other three", 0.31, 3), offer("one", 0.2)]
    assert [one.id for one in cheapest(market, 6, by_the_hour)] == ["three", "other three"]


def test_the_hourly_cap_wins_over_the_whole_bill():
    market = [offer("long", 0.10, min_minutes=600), offer("short", 0.11)]
    assert [best_value(market, 1, lambda _: 1, cap)[0].id for cap in (0.11, 0.105)] == ["short", "long"]
