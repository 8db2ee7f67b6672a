import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.plan import offers
from fleet.plan.placing import Job
from fleet.settings import Settings
from tests.builders import node, offer


@given(st.lists(st.tuples(st.integers(1, 300), st.integers(1, 8)), max_size=8), st.integers(1, 20))
def test_the_cheapest_set_equals_brute_force(market, gpus):
    listed = [offer(str(index), cents / 100, cards) for index, (cents, cards) in enumerate(market)]
    subsets = [s for size in range(9) for s in itertools.combinations(listed, size) if sum(o.gpus for o in s) >= gpus]
    chosen = offers.cheapest(listed, gpus)
    if not subsets:
        assert chosen is None
    else:
        assert tuple(chosen) in subsets
        assert sum(o.usd_per_hour for o in chosen) == pytest.approx(
            min(sum(o.usd_per_hour for o in s) for s in subsets)
        )


@pytest.mark.parametrize(
    ("changes", "settings", "reason"),
    [
        ({"gpu_model": "NVIDIA GeForce GTX 1080 Ti"}, {}, "too old"),
        ({"cuda_major": 11}, {}, "too old"),
        ({"vram_mib": 2048}, {}, "too little memory"),
        ({"ram_mib": 1024}, {}, "too little RAM"),
        ({"free_disk_gb": 15}, {}, "too little disk"),
        ({}, {"gpu": "rtx 309"}, "ruled out"),
        ({}, {"min_vram": "32GB"}, "ruled out"),
    ],
)
def test_what_cannot_run_the_job_is_screened_out(changes, settings, reason):
    market = offers.screen([offer(**changes)], Job(Settings(**settings), None), [])
    assert not market.usable and reason in market.why_not(1)


def test_the_disk_that_the_model_needs_is_rented_and_priced():
    job = Job(Settings(gpu="rtx3090", min_vram="24GB"), None)
    [sized] = offers.screen([offer(disk_usd_per_gb_hour=0.001)], job, []).usable
    assert sized.disk_gb > offers.SYSTEM_DISK_GB + 5
    assert sized.usd_per_hour == pytest.approx(0.1 + sized.disk_gb * 0.001)


def test_a_replacement_must_fit_the_run_that_waits():
    waiting = [node(model="Qwen/Qwen2.5-7B-Instruct")]
    market = offers.screen([offer("small", vram_mib=12288), offer("large")], Job(Settings(), None), waiting)
    assert [one.id for one in market.usable] == ["large"]
