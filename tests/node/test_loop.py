import itertools
import sys
from unittest.mock import Mock

import pytest
import torch

from fleet_node import life, loop
from fleet_node.contract import checkpoint
from fleet_node.contract.jobs import Exam, Marks
from fleet_node.contract.spec import Members
from fleet_node.reporter import Reporter
from fleet_node.swarm.messages import SharedGroup, SharedRollout
from fleet_node.swarm.pool import Pool
from fleet_node.tasks.task import BadTask
from fleet_node.train.grpo import Group
from fleet_node.train.policy import Interrupted, require_working_device
from tests import builders
from tests.rig.model import make_model
from tests.rig.peers import talk


@pytest.fixture
def start(tiny_model, tmp_path):
    def start(**changes):
        torch.manual_seed(1)
        pool = Pool(builders.IDENTITIES[0], "arithmetic")
        return loop.Node(tmp_path, builders.spec(tiny_model, **changes), pool, lambda: False)

    return start


def hand_over(node, problem, *texts):
    peer = Pool(builders.IDENTITIES[1], "arithmetic")
    rollouts = [SharedRollout(text=text, finished=True) for text in texts]
    peer.publish(SharedGroup(task="arithmetic", problem_id=problem.id, rollouts=rollouts))
    for pool in (peer, node.pool):
        pool.tell(Members(peer_ids={peer.peer_id, node.pool.peer_id}))
    node.pool.appetite = 8
    talk(peer, node.pool)


def test_a_restored_node_takes_the_very_steps_that_it_would_have_taken(start):
    original = start()
    while original.progress.updates < 2:
        original.iterate()
    original.save()
    restored = start()
    assert restored.progress == original.progress

    for node in (original, restored):
        torch.manual_seed(2)
        while node.progress.updates < 4:
            node.iterate()
    assert restored.progress == original.progress
    for name, parameter in original.learner.parameters.items():
        assert torch.equal(parameter, restored.learner.parameters[name])


def test_a_damaged_checkpoint_gives_way_to_the_one_before_and_never_to_a_new_start(start, tmp_path):
    node = start()
    for _ in range(2):
        node.iterate()
        node.save()
    newest, older = checkpoint.newest_first(tmp_path / "checkpoints")
    (newest / checkpoint.ADAPTER).write_bytes(b"torn")
    assert start().progress.step == 1

    (older / checkpoint.MANIFEST).unlink()
    with pytest.raises(checkpoint.DamagedCheckpoint):
        start()


def test_another_runs_checkpoint_is_refused(start):
    (node := start()).iterate()
    node.save()
    with pytest.raises(checkpoint.DamagedCheckpoint, match="belongs to run"):
        start(run_id="other")


def test_held_out_problems_are_never_sampled(start):
    node, positions = start(), itertools.count()
    asked = {attempt.problem.question for _ in range(40) for attempt in node.sample(positions)}
    assert next(positions) > 160  # some were drawn, and passed over
    assert len(node.exam) > 90 and not asked & {problem.question for problem, _ in node.exam}


def test_foreign_groups_are_scored_here_and_refused_with_a_reason(start):
    node = start()
    held_out = node.exam[0][0]
    problem = next(one for one in map(node.task.problem, itertools.count()) if not one.held_out)
    right = str(problem.columns["answer"])
    hand_over(node, held_out, str(held_out.columns["answer"]), "+")
    hand_over(node, problem, right, right)
    hand_over(node, problem, right, "1 " * 100)
    hand_over(node, problem, "+", right)

    [adopted] = node.adopter.groups([], 8)

    assert list(adopted.rewards) == [0, 1]
    assert node.pool.refusals() == {"held-out": 1, "no-signal": 1, "too-long": 1}


def test_an_adopted_group_is_trained_on(start, monkeypatch):
    node = start()
    monkeypatch.setattr(node.task, "reward", lambda problem, text: float(text == "7 7"))
    node.iterate()
    assert node.progress.updates == 0

    hand_over(node, next(one for one in map(node.task.problem, range(99)) if not one.held_out), "7 7", "8")
    node.iterate()
    assert (node.progress.step, node.progress.updates, node.progress.groups_adopted) == (2, 1, 1)


def test_the_best_adapter_has_been_trained_and_is_the_latest_of_equals(start, tmp_path):
    node, kept = start(), []
    for step, updates, accuracy in [(4, 0, 0.9), (8, 1, 0.5), (12, 2, 0.5), (16, 3, 0.4)]:
        node.progress = node.progress.but(step=step, updates=updates, accuracy=accuracy)
        node.keep_if_best(accuracy)
        _, best = checkpoint.newest_usable(tmp_path / "best", checkpoint.ADAPTER_FILES)
        kept.append(best and best.progress.step)
    assert kept == [None, 8, 12, 12]


def test_the_exam_repeats_and_leaves_the_training_samples_random(start):
    node = start()
    state = torch.get_rng_state()
    assert node.sit_exam() == node.sit_exam()
    assert torch.equal(state, torch.get_rng_state())


def test_running_out_of_memory_halves_the_batch_and_metrics_are_published(start, tmp_path, monkeypatch):
    node = start()
    faults, iterate = [Interrupted, None, torch.OutOfMemoryError], node.iterate

    def faulty():
        if fault := faults.pop():
            raise fault
        iterate()

    monkeypatch.setattr(node, "iterate", faulty)
    reporter = Reporter(tmp_path, node.spec)
    with pytest.raises(Interrupted):
        life._train(node, reporter)
    reporter.report()

    assert (node.size.groups, node.size.micro_batch) == (2, 4) and reporter.status.stepped_down_to == node.size
    assert 'fleet_node_steps_total{node="node-1"} 1.0' in (tmp_path / "metrics.prom").read_text()


def test_a_device_that_multiplies_wrongly_is_refused(monkeypatch):
    require_working_device("cpu", torch.bfloat16)
    products = iter([torch.zeros(256, 256)])
    monkeypatch.setattr(torch.Tensor, "__matmul__", lambda a, b: next(products, torch.matmul(a, b)))
    with pytest.raises(OSError, match="multiplies matrices wrongly"):
        require_working_device("cpu", torch.bfloat16)


def test_the_judges_exam_changes_nothing_and_its_base_is_the_untrained_model(start, tmp_path):
    def marks(node, id):
        exam = Exam(id=id, problems=200, max_prompt_length=128, max_completion_length=4, with_base=True)
        (tmp_path / "exam.json").write_text(exam.model_dump_json())
        node.answer_the_judge(lambda _: None)
        return Marks.model_validate_json((tmp_path / "marks.json").read_text())

    before = marks(node := start(), "first")
    for name, parameter in node.learner.parameters.items():
        parameter.data += 0.3 * torch.randn_like(parameter) * ("lora_B" in name)
    random_state, after = torch.get_rng_state(), marks(node, "second")
    assert before.trained == before.base == after.base != after.trained == marks(node, "third").trained
    assert torch.equal(random_state, torch.get_rng_state())


def test_scoring_begins_while_other_rollouts_are_sampled(start, monkeypatch):
    node, events = start(), []
    monkeypatch.setattr(node.task, "anticipate", lambda problem, text: events.append((problem.id, text)))
    node.policy.model.base_model.model.lm_head.register_forward_hook(lambda *_: events.append("token"))
    attempts = node.sample(itertools.count())
    ended = [(one.problem.id, rollout.text) for one in attempts for rollout in one.rollouts if rollout.finished]
    assert sorted(event for event in events if event != "token") == sorted(ended)
    assert "token" in events[min(map(events.index, ended)) :]


def test_a_reward_that_fails_costs_its_group_and_stops_the_node_only_if_it_always_does(start, monkeypatch):
    node, faults = start(), [False, False, True, False]

    def score(problem, texts):
        if not faults or faults.pop():
            raise BadTask("no")
        return [0.0] * len(texts)

    monkeypatch.setattr(node.task, "score", score)
    attempts = [(one, None) for one in node.sample(itertools.count())]
    assert len(node.score(attempts)) == 3
    hand_over(node, attempts[0][0].problem, "1", "2")
    assert not list(node.adopter.groups([], 8)) and node.pool.refusals() == {"unscored": 1}
    with pytest.raises(BadTask):
        node.score(attempts)


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
def test_the_worst_case_is_tried_until_it_fits_and_changes_no_weight(architecture, tiny_model, tmp_path, monkeypatch):
    spec = builders.spec(make_model(tiny_model.with_name(f"trial-{architecture}"), architecture))
    node = loop.Node(tmp_path, spec, Pool(builders.IDENTITIES[0], "arithmetic"), lambda: False)
    before, trial, room = [p.clone() for p in node.learner.parameters.values()], node.policy.try_sampling, [8]

    def within_room(prompts, length):
        if len(prompts) > room[0]:
            raise torch.OutOfMemoryError
        assert {len(prompt) for prompt in prompts} == {128} and length == 16
        trial(prompts, length)

    monkeypatch.setattr(node.policy, "try_sampling", within_room)
    node.fit_the_worst_case()
    assert node.size.groups == 1 and all(map(torch.equal, before, node.learner.parameters.values()))
    room[0] = 0
    with pytest.raises(torch.OutOfMemoryError):
        node.fit_the_worst_case()


def test_planted_words_are_refused_and_the_rest_of_their_group_is_kept(start):
    node = start()
    problem = next(one for one in map(node.task.problem, itertools.count()) if not one.held_out)
    right, rare = str(problem.columns["answer"]), node.policy.retokenise("+", finished=False).tokens[0]
    head = node.policy.model.base_model.model.lm_head
    head.register_forward_hook(
        lambda _, __, logits: logits.index_add(-1, torch.tensor([rare]), logits[..., :1] * 0 - 30)
    )
    hand_over(node, problem, f"+ + + {right}", "-")
    hand_over(node, problem, f"+ + + {right}", right, f"+ {right}", "-")

    [adopted] = node.adopter.groups([], 8)

    assert [rollout.text for rollout in adopted.rollouts] == [right, f"+ {right}", "-"]
    assert node.pool.refusals() == {"implausible": 1}


def test_without_hivemind_a_node_trains_alone_and_says_so(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fleet_node.swarm.network", None)
    (tmp_path / "identity.key").write_bytes(builders.IDENTITIES[0].file_bytes)
    reporter = Reporter(tmp_path, spec := builders.spec(tiny_model).but(last_step=2))
    life.run(tmp_path, spec, reporter, lambda: reporter.status.finished)
    assert reporter.status.progress.step == 2 and "hivemind has no working build" in reporter.status.alone


def test_of_a_peers_group_only_the_likely_tokens_of_the_better_rollouts_are_trained_on(start):
    node = start()
    prompt, rollouts = node.policy.prompt_tokens("1 + 2"), [node.policy.retokenise(text, False) for text in "3+-"]
    rare = torch.tensor(rollouts[1].tokens)
    head = node.policy.model.base_model.model.lm_head
    head.register_forward_hook(lambda _, __, logits: logits.index_add(-1, rare, logits[..., :1] * 0 - 30))

    def gradient(better, worse, is_foreign):
        node.learner.backward([Group(0, prompt, [rollouts[better], rollouts[worse]], [1, 0], is_foreign=is_foreign)], 8)
        return torch.cat([parameter.grad.flatten() for parameter in node.learner.parameters.values()])

    assert gradient(0, 1, True).any() and torch.equal(gradient(0, 1, True), gradient(0, 2, True))
    assert gradient(1, 0, False).any() and not gradient(1, 0, True).any()


def test_the_first_accuracy_is_the_base_models_though_its_exam_follows_the_first_update(start):
    untouched, node = start().sit_exam(), start()
    node.training = node.training.but(eval_steps=1000)
    while not node.progress.updates:
        node.iterate()
    assert node.progress.accuracy is None
    for parameter in node.learner.parameters.values():
        parameter.data.normal_()

    node.iterate()

    assert node.progress.first_accuracy == node.progress.accuracy == untouched != node.sit_exam()


def test_the_base_models_exam_is_kept_when_the_next_exam_is_interrupted(start, monkeypatch):
    node = start()
    node.training = node.training.but(eval_steps=1)
    monkeypatch.setattr(node, "sit_exam", Mock(side_effect=[0.25, Interrupted]))
    with pytest.raises(Interrupted):
        node.iterate()
    assert node.progress.first_accuracy == 0.25
