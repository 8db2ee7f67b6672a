import pytest

from fleet.market import Rental, Work
from fleet.plan import judging, spending
from tests import builders


@pytest.mark.parametrize(
    ("right", "of", "ends"), [(0, 10, (0, 0.2775)), (50, 100, (0.4038, 0.5962)), (20, 20, (0.8389, 1))]
)
def test_wilsons_interval(right, of, ends):
    assert judging.interval("1" * right + "0" * (of - right)) == pytest.approx(ends, abs=1e-4)


@pytest.mark.parametrize(("won", "lost", "chance"), [(0, 0, 1), (5, 0, 1 / 16), (1, 9, 22 / 1024), (1000, 1000, 1)])
def test_only_the_problems_on_which_two_models_differ_count(won, lost, chance):
    same = "01" * 20
    assert judging.chance_of_gap("1" * won + "0" * lost + same, "0" * won + "1" * lost + same) == pytest.approx(chance)


def test_a_rentals_cost_is_shared_out_to_its_runs():
    work = {"a.1": ("first", 3 * 10**6), "a.2": ("second", 10**6), "b.1": ("third", 5)}
    work = {name: Work(step=1, run=run, tokens=tokens) for name, (run, tokens) in work.items()}
    rental = Rental(intent="", offer=builders.offer(usd=8), account="", created_at=0, work=work)
    assert spending.by_run([rental], 3600) == pytest.approx({"first": 3, "second": 1, "third": 4}, abs=1e-4)
