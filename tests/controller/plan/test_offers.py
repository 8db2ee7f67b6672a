import pytest

from fleet.model import Base
from fleet.plan import offers
from fleet.plan.placing import DoesNotFit, Job
from fleet.settings import Settings
from tests.builders import node, offer


def screen(listed, settings=None, waiting=()):
    return offers.screen(listed, Job(Settings(**settings or {}), None), waiting, {"octa/bad"}, hours=24)


@pytest.mark.parametrize(
    ("changes", "settings", "reason"),
    [
        ({"gpu_model": "NVIDIA GeForce GTX 1080 Ti"}, {}, "too old"),
        ({"cuda_major": 11}, {}, "too old"),
        ({"vram_mib": 2048}, {}, "too little memory"),
        ({"ram_mib": 1024}, {}, "too little RAM"),
        ({"free_disk_gb": 15}, {}, "too little disk"),
        ({"gpu_model": "Quadro X", "capability": 6.1}, {}, "too old"),
        ({"reliability": 0.85}, {}, "a poor record"),
        ({"down_mbps": 10}, {}, "link too slow"),
        ({"lasts_hours": 5}, {}, "ending before"),
        ({"machine": "bad"}, {}, "failed here"),
        ({}, {"gpu": "rtx 309"}, "ruled out"),
        ({}, {"min_vram": "32GB"}, "ruled out"),
    ],
)
def test_what_cannot_run_the_job_is_screened_out(changes, settings, reason):
    market = screen([offer(**changes)], settings)
    assert not market.usable and reason in market.why_not(1, 0)


def test_the_disk_that_the_model_needs_is_rented_and_priced():
    listed = [offer(disk_usd_per_gb_hour=0.001, usd_per_gb_out=0.01), offer(min_disk_gb=90), offer(free_disk_gb=24)]
    sized, raised, cramped = screen(listed, {"gpu": "rtx3090", "min_vram": "24GB"}).usable
    assert (raised.disk_gb, cramped.disk_gb) == (90, 24) and cramped.download_gb < sized.download_gb
    assert sized.usd_for(10) - 10 * sized.usd_per_hour > 0.1  # the backups
    assert sized.disk_gb > offers.SYSTEM_DISK_GB + 5
    assert sized.usd_per_hour == pytest.approx(0.1 + sized.disk_gb * 0.001)


def test_a_replacement_must_fit_the_run_that_waits():
    waiting = [node(model="Qwen/Qwen2.5-7B-Instruct")]
    market = screen([offer("small", vram_mib=12288), offer("large")], waiting=waiting)
    assert [one.id for one in market.usable] == ["large"]


def test_a_model_that_outgrows_a_rentals_disk_is_refused_before_it_is_downloaded():
    large = node(model="Qwen/Qwen2.5-7B-Instruct").runs[0]
    job = Job(Settings(), Base(weights=large.run.weights, shape=large.shape))
    assert offers.expected_nodes(offer(disk_gb=40), job, [], [])
    with pytest.raises(DoesNotFit, match="of disk"):
        offers.expected_nodes(offer(disk_gb=22), job, [], [])
