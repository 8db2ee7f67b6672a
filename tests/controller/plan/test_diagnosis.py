import pytest

from fleet.model import Host, Observation
from fleet.plan import diagnosis
from fleet.readings import Checkup
from fleet_node.contract.status import Progress
from tests import builders

NODE, HOST = builders.node(host="h"), Host(name="h", provider="ssh", state="ready")
TRAINING = {"loaded_at": 1, "last_step_at": 999, "progress": Progress(step=1, updates=1, last_update_step=1)}


@pytest.mark.parametrize(
    ("fields", "cause", "remedy"),
    [
        ({"error": "RuntimeError: CUDA error: no kernel image is available"}, "no kernel image", "--torch cu13"),
        ({"error": "RuntimeError: The NVIDIA driver on your system is too old"}, "too old", "upgrade the driver"),
        ({"error": "OutOfMemoryError: CUDA out of memory."}, "out of memory", "--reserve-vram"),
        ({"error": "OSError: [Errno 28] No space left on device"}, "No space", "free some disk"),
        (TRAINING, "daemon does not start", "fleet logs"),
        (TRAINING | {"swarm_port": 1}, "hears no peer", "the watcher must be running"),
    ],
)
def test_a_nodes_fault_has_a_cause_and_a_remedy(fields, cause, remedy):
    seen = Observation(name="h", at=0, host_clock=1000, nodes={NODE.name: builders.status(**fields)})
    said = diagnosis.with_remedy(diagnosis.node_fault(HOST, NODE, seen, possible_peers=1))
    assert cause in said and remedy in said and diagnosis.with_remedy(said) == said


def test_a_node_that_is_alone_is_not_isolated():
    seen = Observation(name="h", at=0, host_clock=1000, nodes={NODE.name: builders.status(**TRAINING)})
    assert diagnosis.node_fault(HOST, NODE, seen, possible_peers=0) is None


def test_docker_without_the_toolkit_is_named():
    def faults(**facts):
        return list(diagnosis.checkup_faults(builders.facts(docker="direct", **facts), Checkup(), {}))

    assert "no NVIDIA container toolkit" in faults()[0] and not faults(has_toolkit=True) and not faults(cards=[])
