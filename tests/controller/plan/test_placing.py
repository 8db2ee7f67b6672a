import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.model import Base
from fleet.plan import sizing, swarm
from fleet.plan.placing import DoesNotFit, Job, share_out
from fleet.settings import Settings
from fleet_node.contract.footprint import peak_mib
from fleet_node.contract.spec import Lora, Size, Weights
from tests import builders
from tests.builders import card, facts, node, slot

JOB = Job(Settings(), None)
DISK = 10**6
SMALLEST = Size(device="cuda", precision="bf16", groups=1, micro_batch=1)
SMALL, LARGE = "Qwen/Qwen2.5-0.5B-Instruct", "Qwen/Qwen2.5-7B-Instruct"


@given(st.floats(4, 200), st.floats(0, 50), st.sampled_from([7.0, 7.5, 8.6, 12.0]))
def test_a_node_fits_its_card_and_more_memory_never_gives_a_smaller_model(gib, more, capability):
    one, other = (JOB.new_run(slot(size, capability), DISK) for size in (gib, gib + more))
    assert peak_mib(one.shape, Lora(), one.training, one.size) <= one.slot.memory_mib
    assert other.shape.parameters >= one.shape.parameters
    assert one.size.precision == ("bf16" if capability >= 8 else "fp16")


def test_defaults_on_a_cpu_and_on_a_gpu():
    [on_cpu] = JOB.assign(JOB.slots([], 1, 8192), [], [], DISK)
    assert (on_cpu.model, on_cpu.task) == ("HuggingFaceTB/SmolLM2-135M-Instruct", "reasoning-easy")
    assert JOB.new_run(slot(), DISK).task == "reasoning"


def test_size_comes_from_free_memory_less_the_reserve_shared_between_nodes():
    job = Job(Settings(reserve_vram="2GB", nodes_per_gpu=2), None)
    assert [one.memory_mib for one in job.slots([card(10, total_mib=24576)], 0, 65536)] == [4096, 4096]


def test_a_model_that_does_not_fit_is_refused_with_one_that_would():
    name = "Qwen/Qwen2.5-72B-Instruct"
    job = Job(Settings(), Base(weights=Weights(name=name, revision="r"), shape=sizing.GPU_LADDER[name]))
    with pytest.raises(DoesNotFit, match=r"72B-Instruct needs .* has 23.5 GiB; Qwen/Qwen2.5-\d+B-Instruct would fit"):
        job.new_run(slot(), DISK)


def test_a_run_keeps_its_model_on_a_larger_card_and_waits_when_the_card_is_too_small():
    small, large = node("node-1", SMALL), node("node-2", LARGE)
    [moved] = JOB.assign([slot(80)], [], [small], DISK)
    assert (moved.node, moved.model) == (small, SMALL)
    [other] = JOB.assign([slot(8)], [], [large], DISK)
    assert other.node is None and other.resumes is None
    assert [one.node for one in JOB.assign([slot(24), slot(8)], [], [small, large], DISK)] == [large, small]


def test_memory_that_the_fleets_own_node_holds_counts_as_free():
    usable, _ = JOB.usable_cards(facts(cards=[card(1)]), [node(host="box")])
    assert usable == [card()]


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"cards": [card(mig=True)]}, "MIG"),
        ({"cards": [card(free_mib=None)]}, "does not report its memory"),
        ({"cards": [card(capability=6.1)]}, "compute capability 6.1"),
        ({"cards": [card(0.6)]}, "free some memory"),
        ({"driver_major": 470}, "never changes a driver"),
    ],
)
def test_an_unusable_card_is_a_fault_and_not_a_cpu_host(changes, fault):
    usable, [found] = JOB.usable_cards(facts(**changes), [])
    assert not usable and fault in found and not JOB.trains_without_cards(facts(**changes))


def test_cards_go_by_the_order_of_hosts_and_cpu_nodes_are_dealt_round():
    shares = share_out({"a": [card()], "b": [card(index=1), card(index=2)], "c": [card()]}, ["x", "y"], 2, 3)
    summary = {host: share.cards or share.cpu_nodes for host, share in shares.items()}
    assert summary == {"a": ("GPU-0",), "b": ("GPU-1",), "x": 2, "y": 1}


@given(st.integers(2, 30), st.integers(0, 29))
def test_two_calls_each_join_the_rest_whoever_is_lost(count, lost):
    ring = sorted(f"host-{index}" for index in range(count))
    left = set(ring) - {ring[lost % count]}
    calls, joined = [{one, *swarm.successors(one, ring)} & left for one in left], {min(left)}
    for _ in ring:
        joined = joined.union(*(group for group in calls if group & joined))
    assert joined == left and max(map(len, calls)) <= 3


def test_sharing_is_direct_only_where_doors_join_every_host():
    host_of = {"a1": "a", "a2": "a", "b1": "b", "c1": "c"}
    assert swarm.way({"a1": "a", "a2": "a"}, {}) == "one-host"
    assert swarm.way(host_of, {"b1": ["a1"]}) == "bridge"
    assert swarm.way(host_of, {"b1": ["a1"], "c1": ["a1"]}) == "direct"
    assert swarm.way(host_of, {peer: ["the inviter"] for peer in ("a2", "b1", "c1")}) == "direct"


def test_the_largest_cards_take_a_tasks_roles_and_one_node_only_solves():
    def roles(task, *sizes):
        nodes = [builders.node(f"n{n}", host="h", task=task, where=builders.slot(gib)) for n, gib in enumerate(sizes)]
        return swarm.roles(nodes)

    assert roles("code", 8, 24) == roles("codezero", 24) == roles("codezero") == {}
    assert roles("codezero", 8, 24, 12) == {"Qmn1": "proposer"}
    assert roles("codezero", *[8] * 6, 12, 24) == {"Qmn6": "proposer", "Qmn7": "proposer"}
    assert roles("codezero-judged", 8, 24) == {"Qmn1": "evaluator"}
    assert roles("codezero-judged", 12, 24, 8) == {"Qmn1": "evaluator", "Qmn0": "proposer"}


def test_max_packs_a_card_as_far_as_its_memory_the_ram_and_the_cores_allow():
    def count(gib=23.5, ram_gib=256, cores=64, **settings):
        job = Job(Settings(nodes_per_gpu="MAX", **settings), None)
        slots = job.slots([card(gib), card(gib, index=1)], 0, ram_gib * 1024, cores)
        assert len(slots) == 2 or all(job.new_run(one, DISK).size.groups >= 4 for one in slots)
        return len(slots) // 2

    assert 16 == count(gib=80) > count() > count(reserve_vram="8GB") > count(gib=4) == 1
    assert (count(ram_gib=18), count(cores=4), count(cores=1)) == (3, 2, 1)


def test_completions_are_shortened_only_where_nothing_else_fits_and_the_user_has_set_no_length():
    job = Job(Settings(task="dapo-math"), None)
    least = peak_mib(sizing.GPU_LADDER[SMALL], Lora(), job.new_run(slot(), DISK).training, SMALLEST) / 1024
    assert [job.new_run(slot(gib), DISK).training.max_completion_length for gib in (least, least - 0.005)] == [768, 384]
    with pytest.raises(DoesNotFit):
        Job(Settings(task="dapo-math", train={"max_completion_length": 768}), None).new_run(slot(least - 0.005), DISK)
