import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.market import Rental
from fleet.model import Host, Observation, Tries
from fleet.plan import healing
from tests import builders

RENTAL = Rental(intent="i", offer=builders.offer(), account="a", created_at=0)
hosts = st.builds(
    Host,
    name=st.just("h"),
    provider=st.just("p"),
    rental=st.sampled_from([None, RENTAL, RENTAL.but(trouble="stopped")]),
    state=st.sampled_from(["pending", "ready", "failed"]),
    leaving=st.booleans(),
    repairs=st.builds(Tries, count=st.integers(0, 10_000), at=st.floats(0, 2000)),
)


@given(hosts, st.sampled_from([{}, {"node-1": "is stalled"}]), st.floats(0, 5000), st.booleans(), st.floats(0, 2000))
def test_only_a_rental_that_is_past_help_is_replaced(host, symptoms, silence, all_silent, now):
    action = healing.treat(host, symptoms, silence, all_silent, now)
    if isinstance(action, healing.Replace):
        assert host.rental and (silence >= 900 or (symptoms and host.repairs.count >= 5))
    if isinstance(action, healing.Restart):
        assert action.reasons == symptoms != {} and (not host.repairs.count or abs(now - host.repairs.at) >= 30)
    is_free = not host.leaving and host.state != "pending"
    assert is_free or action is None
    assert action or not (is_free and symptoms and now - host.repairs.at >= 480)


@pytest.mark.parametrize(
    ("fields", "symptom"),
    [
        ({"loaded_at": 4990}, None),
        ({"started_at": 4000}, None),
        ({"finished": True}, None),
        ({"error": "ValueError"}, None),
        ({"error": "CUDA error", "is_hosts_fault": True}, "failed: CUDA error"),
        ({"loaded_at": 1}, "is stalled"),
        ({"started_at": 1}, "is stalled"),
        ({"written_at": 4880}, "has had no heartbeat for 2m"),
        ({"generation": 0}, "has left no trace, as after a reboot"),
    ],
)
def test_symptoms(fields, symptom):
    seen = Observation(
        name="h", at=0, host_clock=5000, nodes={"node-1": builders.status(**{"written_at": 5000} | fields)}
    )
    assert healing.symptom(builders.node(), seen) == symptom
    assert healing.symptom(builders.node(), Observation(name="h", at=0, error="no route")) is None
