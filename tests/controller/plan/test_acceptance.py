import pytest

from fleet.plan.acceptance import broken_promise
from tests.builders import card, facts, offer


@pytest.mark.parametrize(
    ("sold_as", "sold_mib", "shown", "shown_mib"),
    [
        ("RTX 4070S Ti", 16376, "NVIDIA GeForce RTX 4070 Ti SUPER", 16376),
        ("H100 SXM", 81559, "NVIDIA H100 80GB HBM3", 81559),
        ("NVIDIA A40", 48 * 1024, "NVIDIA A40", 46068),
        ("Titan RTX", 24576, "NVIDIA TITAN RTX", 24576),
    ],
)
def test_a_card_is_known_under_its_shorter_name(sold_as, sold_mib, shown, shown_mib):
    found = facts(cards=[card(shown_mib / 1024, model=shown)])
    assert broken_promise(offer(gpu_model=sold_as, vram_mib=sold_mib), found) is None


@pytest.mark.parametrize(
    ("cards", "fault"),
    [
        ([card()], "shows 1 of its 2 GPUs"),
        ([card(), card(index=1, model="NVIDIA GeForce RTX 3060")], "GPU 1 is NVIDIA GeForce RTX 3060"),
        ([card(), card(12, index=1)], "GPU 1 has 12.0 GiB"),
        ([card(free_mib=9000), card(index=1)], "something else holds"),
    ],
)
def test_a_rental_that_is_less_than_its_offer_is_refused(cards, fault):
    assert fault in broken_promise(offer(gpus=2), facts(cards=cards))
