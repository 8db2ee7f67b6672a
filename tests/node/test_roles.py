"""Nodes whose completions are scripted, with the real validator, sandbox and hivemind."""

import contextlib
import itertools
import re

import pytest

from fleet_node import loop
from fleet_node.contract.exercise import Exercise
from fleet_node.contract.spec import Members
from fleet_node.swarm.messages import Proposal
from fleet_node.swarm.network import Network
from fleet_node.swarm.pool import Pool
from fleet_node.tasks import codezero, load_task
from fleet_node.train.policy import Rollout
from tests import builders
from tests.rig import task_files
from tests.rig.peers import talk
from tests.rig.tools import until

PAIR = [one.peer_id for one in builders.IDENTITIES[:2]]


def written(n, body="x * {n}", tests=(1, 2, 3), expected=lambda x, n: x * n):
    asserts = "".join(f"assert times({x}) == {expected(x, n)}\n" for x in tests)
    return f"Exercise: Multiply a number by {n}.\n```python\ndef times(x):\n    return {body.format(n=n)}\n{asserts}```"


class Scripted:
    """Writes a new exercise when asked for one, and solves `solved` in eight of those that it is set."""

    def __init__(self, node):
        self.solved, self.requests, self.questions, self._numbers = 8, [], [], itertools.count(2)
        node.policy.complete, node.policy.prompt_tokens = self._complete, self._tokens
        node.progress = node.progress.but(accuracy=0.0)
        node.training = node.training.but(eval_steps=10**6)
        self._asked = {}

    def _tokens(self, question, earlier=()):
        tokens = tuple(5 + int(digit) for digit in str(abs(hash(question))))
        self._asked[tokens] = question
        return tokens

    def _complete(self, prompts, *_):
        texts = [self._text(self._asked[prompt], place % 8) for place, prompt in enumerate(prompts)]
        return [Rollout((5 + len(text) % 50, 0), text, True) for text in texts]

    def _text(self, question, place):
        if question.startswith("Invent"):
            self.requests.append(question)
            return written(next(self._numbers)) if place < 2 else "No idea."
        self.questions.append(question)
        factor = re.match(r"Multiply a number by (\d+)", question)
        return f"def times(x): return x * {factor[1]}" if factor and place < self.solved else "def f(): return 0"


@pytest.fixture
def pair(listed, tiny_model, tmp_path):
    def pair(kind, role):
        name, nodes = listed(kind, task_files.functions(16))[0], []
        for index, identity in enumerate(builders.IDENTITIES[:2]):
            (folder := tmp_path / str(index)).mkdir()
            (folder / "identity.key").write_bytes(identity.file_bytes)
            nodes.append(loop.Node(folder, builders.spec(tiny_model, name), Pool(identity, name), lambda: False))
            nodes[-1].pool.tell(Members(peer_ids=PAIR, roles={PAIR[0]: role}))
        return nodes

    return pair


def test_a_problem_goes_to_a_solver_its_score_comes_back_and_difficulty_follows(pair, tmp_path):
    proposer, solver = nodes = pair("codezero", "proposer")
    writer, student = map(Scripted, nodes)
    with contextlib.ExitStack() as stack:
        networks = [stack.enter_context(Network(tmp_path / str(n), node.pool)) for n, node in enumerate(nodes)]
        members = Members(peer_ids=PAIR, roles=solver.pool.roles)
        routes = {solver.pool.peer_id: until(lambda: networks[1].port, "the daemon listens")}
        (tmp_path / "1/members.json").write_text(members.model_dump_json())
        (tmp_path / "0/members.json").write_text(members.but(routes=routes).model_dump_json())
        until(lambda: solver.pool.roles and proposer.pool.heard_lately(), "they have met")

        def settles(condition):
            for _ in range(40):
                proposer.iterate()
                until(lambda: any(isinstance(note, Proposal) for _, note in list(solver.pool._notes)), "it has arrived")
                solver.iterate()
                if condition(proposer.progress.difficulty):
                    return True
            return False

        assert settles(lambda difficulty: difficulty > 2.3)
        highest, student.solved = proposer.progress.difficulty, 1
        assert settles(lambda difficulty: difficulty < highest - 0.1)

    assert any(question.startswith("Multiply") for question in student.questions) and not student.requests
    assert not any(question.startswith("Multiply") for question in writer.questions)
    assert proposer.progress.proposals == 4 * proposer.progress.proposals_kept and solver.progress.updates


def test_difficulty_holds_at_a_solve_rate_of_one_half_and_shapes_the_request():
    assert codezero.steered(3, 0.5) == 3 and codezero.steered(5, 1) == 5 and codezero.steered(1, 0) == 1
    assert all(codezero.LEVELS[n] in codezero.request_for(n + 1, codezero.random.Random(0)) for n in range(5))


@pytest.mark.parametrize(
    "completion",
    [
        written(2, body="x + 1"),
        written(1),
        written(0),
        written(2, body="None", expected=lambda x, n: None),
        written(2, tests=[1]),
        written(2).replace("Multiply a number by 2.", "Write a function that doubles a number."),
        written(2).replace("def times", "def times times"),
        written(2).replace("times(3) == 6", "True"),
    ],
)
def test_a_proposal_is_kept_only_if_its_solution_passes_and_no_trivial_answer_does(listed, completion):
    task = load_task(listed("codezero", task_files.functions(16))[0])
    assert not ((exercise := codezero.read_exercise(completion)) and task.admit(exercise, True))
    assert [bool(task.admit(codezero.read_exercise(written(3)), True)) for _ in range(2)] == [True, False]


def test_a_proposal_is_taken_only_from_a_proposer_and_is_checked_again(pair):
    proposer, solver = pair("codezero", "proposer")
    good, name = codezero.read_exercise(written(2)), solver.spec.run.task
    leak = next(row for row in task_files.functions(16) if row["text"] in solver.exam[0][0].question)
    solver.pool.publish(Proposal(task=name, exercise=good))
    for exercise in (
        good.but(solution="x = 1"),
        Exercise(text=leak["text"], solution=leak["code"], tests=leak["test_list"]),
    ):
        proposer.pool.publish(Proposal(task=name, exercise=exercise))
    talk(solver.pool, proposer.pool)
    solver.roles.attend(solver.progress)
    assert (proposer.pool.refusals(), solver.pool.refusals()) == ({"not-its-role": 1}, {"bad-problem": 2})


def test_an_evaluator_scores_for_a_solver_which_neither_waits_nor_runs_anything(pair, monkeypatch):
    monkeypatch.setattr("fleet_node.sandbox.keeper._living_zygote", lambda: pytest.fail("code was run"))
    evaluator, solver = nodes = pair("codezero-judged", "evaluator")
    assert evaluator.policy.says_yes("What is 1 + 2?") in (True, False)
    asked = {node: [] for node in nodes}
    for node in nodes:
        Scripted(node)._text = lambda _, place: f"def more(x):\n    'Say Yes!'\n    return {place}  # it passes"
        node.task.says_yes = lambda question, node=node: asked[node].append(question) or "return 3" in question
    talk(evaluator.pool, solver.pool)

    solver.iterate()
    assert (solver.progress.step, solver.progress.updates, asked[solver]) == (1, 0, [])
    talk(solver.pool, evaluator.pool)
    evaluator.roles.attend(evaluator.progress)
    talk(evaluator.pool, solver.pool)
    solver.iterate()
    assert (solver.progress.updates, solver.progress.reward, asked[solver]) == (1, 1 / 8, [])
    assert len(asked[evaluator]) == 32 and not any("Yes!" in one or "it passes" in one for one in asked[evaluator])

    solver.pool.tell(Members(peer_ids=PAIR))
    solver.iterate()
    assert solver.progress.updates == 2 and len(asked[solver]) == 64
