import pytest

from fleet import assets
from fleet.errors import HostError
from fleet.model import Host, Share
from fleet.plan.hosting import plan_host
from fleet.plan.placing import Job
from fleet.settings import Settings
from tests.builders import card, facts


def plan(settings=None, **found):
    host = Host(name="box", provider="ssh", share=Share(cards=("GPU-0",)))
    return plan_host(host, facts(**found), Job(Settings(**settings or {}), None), [])


@pytest.mark.parametrize(
    ("driver", "capability", "build"),
    [(580, 8.6, "cu13"), (610, 12.0, "cu13"), (570, 12.0, "cu128"), (580, 7.0, "cu128")],
)
def test_the_torch_build_suits_driver_and_card(driver, capability, build):
    assert plan(driver_major=driver, cards=[card(capability=capability)]).software["nodes"].build == build


@pytest.mark.parametrize(
    ("found", "runtime", "changes"),
    [
        ({}, "docker", {"python", "docker", "nvidia_toolkit"}),
        ({"docker": "direct", "has_toolkit": True, "containers": 3}, "docker", set()),
        ({"docker": "direct", "containers": 3}, "process", set()),
        ({"docker": "stopped"}, "process", set()),
        ({"docker": "rootless", "has_toolkit": True}, "process", set()),
        ({"can_be_root": False}, "process", set()),
        ({"in_container": True, "has_python": False}, "process", {"python"}),
    ],
)
def test_the_runtime_and_the_system_changes(found, runtime, changes):
    assert (plan(**found).runtime, set(plan(**found).changes)) == (runtime, changes)


def test_running_containers_are_never_disturbed():
    with pytest.raises(HostError, match="would stop 3 running containers"):
        plan({"runtime": "docker"}, docker="direct", containers=3)


def test_an_images_packages_are_used_even_when_a_newer_build_would_run():
    folder = f"/opt/fleet/envs/{assets.environment_name('cu128')}"
    present = [f"{folder}/installed/{lock}" for lock in ("cu128", "4bit", "reasoning")]
    assert plan(in_container=True, present=present).environments == {"nodes": folder}
    assert plan(in_container=True, present=present[:2]).environments == {}


def test_a_full_disk_is_named_before_anything_is_installed():
    with pytest.raises(HostError, match="free some disk"):
        plan(in_container=True, disk_free_mib=3000)


@pytest.mark.parametrize(("has_bf16", "precision"), [(True, "bf16"), (False, "fp32")])
def test_a_cpu_trains_in_bf16_only_if_it_has_the_instructions(has_bf16, precision):
    [node] = plan({"device": "cpu"}, cpu_has_bf16=has_bf16).assign([], [])
    assert node.size.precision == precision
