"""What a node does beside training when its task has roles: propose problems, or evaluate others' answers.

Both use its frozen base model. Every node also trains as a solver, so no card idles, and none waits for another.
"""

import random
import secrets
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

from fleet_node.contract.spec import Role, Training
from fleet_node.contract.status import Progress
from fleet_node.swarm.messages import Note, Proposal, SolveRates, Submission, Verdict
from fleet_node.swarm.pool import Pool
from fleet_node.tasks import codezero
from fleet_node.tasks.task import PROBLEM_IDS, RIGHT, Problem
from fleet_node.train.passes import Tokens
from fleet_node.train.policy import Policy, Rollout

_CHECKED_AN_ITERATION = 16
_PARKED_ITERATIONS, _PARKED_SECONDS = 3, 600
_REMEMBERED = 1024


@dataclass(frozen=True)
class Attempt:
    """A group before it is scored."""

    problem: Problem
    prompt: Tokens
    rollouts: Sequence[Rollout]

    @property
    def texts(self) -> list[str]:
        return [rollout.text for rollout in self.rollouts]


Judged = tuple[Attempt, list[float] | None]
"""None where the node is to score it itself."""


class Roles:
    def __init__(self, name: str, task: codezero.CodeZero, policy: Policy, training: Training, pool: Pool) -> None:
        self._name, self._task, self._policy, self._training, self._pool = name, task, policy, training, pool
        self._mine: dict[int, None] = {}
        self._parked: dict[str, tuple[Attempt, str, float]] = {}
        """By ticket, with its evaluator and when it was sent."""
        self._judged: list[Judged] = []

    @property
    def role(self) -> Role:
        return self._pool.roles.get(self._pool.peer_id, "solver")

    def attend(self, progress: Progress) -> Progress:
        """Before each iteration."""
        notes = self._pool.take_notes()
        for author, proposal in [(by, note) for by, note in notes if isinstance(note, Proposal)][
            -_CHECKED_AN_ITERATION:
        ]:
            self._policy.check_stop()
            if not self._task.admit(proposal.exercise, to_solve=True):
                self._pool.refuse(author, "bad-problem")
        for author, note in notes:
            progress = self._heed(author, note, progress)
        return self._propose(progress) if self.role == "proposer" else progress

    def _heed(self, author: str, note: Note, progress: Progress) -> Progress:
        match note:
            case SolveRates(rates=rates):
                for rate in (rate for id, rate in rates.items() if id in self._mine):
                    progress = progress.but(difficulty=codezero.steered(_difficulty(progress), rate))
            case Submission(evaluator=self._pool.peer_id) if self.role == "evaluator":
                self._pool.publish(Verdict(task=self._name, ticket=note.ticket, are_right=self._evaluate(note)))
            case Verdict(ticket=ticket) if ticket in self._parked and self._parked[ticket][1] == author:
                attempt, rewards = self._parked.pop(ticket)[0], [*map(float, note.are_right)]
                self._judged.append((attempt, rewards if len(rewards) == len(attempt.rollouts) else None))
        return progress

    def _evaluate(self, submission: Submission) -> list[bool]:
        try:
            problem = self._task.problem(submission.problem_id)
        except LookupError:
            return []
        return [reward >= RIGHT for reward in self._task.score(problem, submission.texts)]

    def _propose(self, progress: Progress) -> Progress:
        policy, training, dice = self._policy, self._training, random.Random()
        requests = [codezero.request_for(_difficulty(progress), dice) for _ in range(training.num_generations)]
        with policy.untrained():
            written = policy.complete([*map(policy.prompt_tokens, requests)], training.max_completion_length, 1.0)
        kept = 0
        for exercise in filter(None, (codezero.read_exercise(one.text) for one in written)):
            if problem := self._task.admit(exercise, to_solve=False):
                self._mine = dict.fromkeys([*self._mine, problem.id][-_REMEMBERED:])
                self._pool.publish(Proposal(task=self._name, exercise=exercise))
                kept += 1
        counts = {"proposals": progress.proposals + len(written), "proposals_kept": progress.proposals_kept + kept}
        return progress.but(difficulty=_difficulty(progress), **counts)

    def exchange(self, attempts: Sequence[Attempt]) -> list[Judged]:
        """What to train on now: attempts that an evaluator has judged, and those that none can take."""
        evaluators = [peer for peer in self._pool.heard_lately() if self._pool.roles.get(peer) == "evaluator"]
        ready, self._judged, now = self._judged, [], time.monotonic()
        for ticket, (attempt, evaluator, sent_at) in list(self._parked.items()):
            if evaluator not in evaluators or now - sent_at > _PARKED_SECONDS:
                ready.append((attempt, None))
                del self._parked[ticket]
        for attempt in attempts:
            if not evaluators or self.role == "evaluator" or len(self._parked) >= _PARKED_ITERATIONS * len(attempts):
                ready.append((attempt, None))
                continue
            ticket, evaluator = secrets.token_hex(8), random.choice(evaluators)
            self._parked[ticket] = attempt, evaluator, now
            about = {"evaluator": evaluator, "ticket": ticket, "problem_id": attempt.problem.id}
            self._pool.publish(Submission(task=self._name, texts=attempt.texts, **about))
        return ready

    def report(self, step: int, rewards: dict[int, Sequence[float]]) -> None:
        rates = {id: statistics.fmean(r >= RIGHT for r in some) for id, some in rewards.items() if id >= PROBLEM_IDS}
        if rates:
            self._pool.publish(SolveRates(task=self._name, step=step, rates=rates))


def _difficulty(progress: Progress) -> float:
    return progress.difficulty or codezero.FIRST_DIFFICULTY
