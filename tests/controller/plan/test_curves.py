import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.plan import curves
from fleet_node.contract.status import Progress


def run(steps):
    points = ()
    for step in steps:
        points = curves.extended(points, Progress(step=step, reward=step, accuracy=0.5, first_accuracy=0.1))
        assert len(points) <= curves.MOST_POINTS and points[-1].step == step
    return points


def test_a_long_run_keeps_its_whole_shape():
    points = run(range(7, 40_000, 7))
    assert (points[0].step, points[0].accuracy) == (0, 0.1) and len(points) > 100
    assert max(b.step - a.step for a, b in itertools.pairwise(points)) < 40_000 / 50
    trend = curves.reward_trend(points, 8)
    assert all(abs(mean - 5000 * (index + 0.5)) < 500 for index, mean in enumerate(trend)) and len(trend) == 8


@settings(max_examples=30)
@given(st.lists(st.integers(1, 10**6), min_size=1))
def test_a_run_that_goes_back_forgets_what_came_after(steps):
    assert all(a.step < b.step for a, b in itertools.pairwise(run(steps)))
