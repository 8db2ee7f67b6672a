"""A node's iteration: sample, score, share, adopt, update, and now and then an exam and a checkpoint.

It departs from textbook GRPO in one way. After the update on its own groups comes a second, on up to three times
as many groups that peers sampled.
"""

import itertools
import logging
import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch

from fleet_node import exam
from fleet_node.adopting import Adopter
from fleet_node.contract import files
from fleet_node.contract.jobs import Exam
from fleet_node.contract.spec import NodeSpec
from fleet_node.contract.status import Progress
from fleet_node.roles import Attempt, Judged, Roles
from fleet_node.swarm.messages import SharedGroup, SharedRollout
from fleet_node.swarm.pool import Pool
from fleet_node.tasks.codezero import CodeZero
from fleet_node.tasks.task import BadTask, Problem, problem_id
from fleet_node.train import checkpoints
from fleet_node.train.grpo import Group, Learner
from fleet_node.train.passes import Tokens
from fleet_node.train.policy import Policy
from fleet_node.train.trial import keep_within, try_worst_case

log = logging.getLogger(__name__)
EXAM_PROBLEMS = 128
FOREIGN_GROUPS_EACH = 3
_MOST_DRAWS = 20_000


class Node:
    def __init__(self, folder: Path, spec: NodeSpec, pool: Pool, should_stop: Callable[[], bool]) -> None:
        self.spec, self.size, self.training, self.pool = spec, spec.size, spec.training, pool
        self.policy = Policy(spec.run, spec.size, should_stop)
        self.task = task = exam.task_for(spec.run.task, self.policy)
        self.roles = (
            Roles(spec.run.task, task, self.policy, spec.training, pool) if isinstance(task, CodeZero) else None
        )
        self.learner = Learner(self.policy, spec.training)
        self.adopter = Adopter(self.policy, task, spec.training, pool)
        self.exam = list(itertools.islice(self._fitting(self.task.held_out()), EXAM_PROBLEMS))
        if not self.exam:
            raise ValueError(f"no problem fits max_prompt_length, which is {self.training.max_prompt_length}")
        self._folder, self._checkpoints = folder, folder / files.CHECKPOINTS
        self._best_accuracy = checkpoints.best_accuracy(folder / files.BEST)
        self._answered: str | None = None
        restored = checkpoints.restore(self.learner, spec, self._checkpoints)
        self.progress = restored or Progress()
        self.saved_step = restored.step if restored else None

    @property
    def is_finished(self) -> bool:
        return self.spec.last_step is not None and self.progress.step >= self.spec.last_step

    def step_down(self, error: torch.OutOfMemoryError) -> None:
        if (smaller := self.size.smaller()) is None:
            raise error
        log.warning("out of memory: now %d groups, micro-batch %d", smaller.groups, smaller.micro_batch)
        self.size = smaller

    def fit_the_worst_case(self) -> None:
        if self.spec.vram_mib:
            keep_within(self.spec.vram_mib)
        while True:
            try:
                return try_worst_case(self.learner, self.size)
            except torch.OutOfMemoryError as error:
                self.step_down(error)

    def iterate(self) -> None:
        before, self.pool.appetite = self.progress, FOREIGN_GROUPS_EACH * self.size.groups
        if before.updates:  # the first update does not wait for this exam, so a host that cannot train is soon known
            self.progress = before = self._with_first_accuracy()
        if self.roles:
            self.progress = before = self.roles.attend(before)
        positions = itertools.count(before.position)
        attempts = self.sample(positions)
        own = self.score(self.roles.exchange(attempts) if self.roles else [(attempt, None) for attempt in attempts])
        self.share(own)
        adopted = list(itertools.islice(self.adopter.groups(own, self.size.micro_batch), self.pool.appetite))
        updates = [self.learner.update(groups, self.size.micro_batch) for groups in (own, adopted)]
        losses = [loss for loss in updates if loss is not None]
        self.progress = before.but(
            step=before.step + 1,
            position=next(positions),
            tokens=before.tokens + sum(len(rollout.tokens) for one in attempts for rollout in one.rollouts),
            reward=statistics.fmean(reward for group in own for reward in group.rewards) if own else before.reward,
        )
        if losses:
            self.progress = self.progress.but(
                loss=losses[0],
                updates=before.updates + 1,
                last_update_step=self.progress.step,
                groups_adopted=before.groups_adopted + len(adopted) * (updates[1] is not None),
            )
        if self.progress.step % self.training.eval_steps == 0 or self.is_finished:
            self.progress = self._with_first_accuracy()
            self.progress = self.progress.but(accuracy=(accuracy := self.sit_exam()))
            self.keep_if_best(accuracy)

    def _with_first_accuracy(self) -> Progress:
        if self.progress.accuracy is not None:
            return self.progress
        with self.policy.untrained():
            return self.progress.but(accuracy=(accuracy := self.sit_exam()), first_accuracy=accuracy)

    def sample(self, positions: Iterator[int]) -> list[Attempt]:
        drawn = (self.task.draw(problem_id(self.spec.run.id, at)) for at in itertools.islice(positions, _MOST_DRAWS))
        if not (
            problems := list(itertools.islice(self._fitting(p for p in drawn if not p.held_out), self.size.groups))
        ):
            raise ValueError(f"no training problem fits max_prompt_length, which is {self.training.max_prompt_length}")
        each = self.training.num_generations
        rollouts = self.policy.complete(
            [prompt for _, prompt in problems for _ in range(each)],
            self.training.max_completion_length,
            self.training.temperature,
            lambda place, text: self.task.anticipate(problems[place // each][0], text),
        )
        return [Attempt(*problem, rollouts[i * each : (i + 1) * each]) for i, problem in enumerate(problems)]

    def score(self, judged: Sequence[Judged]) -> list[Group]:
        """A group that the task fails on is left out, unless it fails on all."""
        for attempt, _ in judged:
            for text in attempt.texts:
                self.task.anticipate(attempt.problem, text)
        groups: list[Group] = []
        for left, (attempt, rewards) in zip(reversed(range(len(judged))), judged, strict=True):
            try:
                scores = rewards or self.task.score(attempt.problem, attempt.texts)
                groups.append(
                    Group(attempt.problem.id, attempt.prompt, attempt.rollouts, scores, self.task.least_spread)
                )
                self.task.observe(attempt.problem, scores)
            except BadTask as error:
                if not (groups or left):
                    raise
                log.warning("a group is left out: %s", error)
        return groups

    def share(self, groups: Sequence[Group]) -> None:
        for group in (group for group in groups if group.has_signal):
            texts = [SharedRollout(text=rollout.text, finished=rollout.finished) for rollout in group.rollouts]
            self.pool.publish(SharedGroup(task=self.spec.run.task, problem_id=group.problem_id, rollouts=texts))
        if self.roles:
            self.roles.report(self.progress.step, {group.problem_id: group.rewards for group in groups})

    def sit_exam(self) -> float:
        """The share of held-out problems that the policy gets right, sampling as in training but from a fixed seed."""
        how = (self._at_once, self.training.max_completion_length, self.training.temperature)
        with torch.random.fork_rng([0] if self.size.device == "cuda" else []):
            torch.manual_seed(0)
            return statistics.fmean(exam.are_right(self.policy, self.task, self.exam, *how))

    @property
    def _at_once(self) -> int:
        return self.size.groups * self.training.num_generations

    def keep_if_best(self, accuracy: float) -> None:
        """Of equals, the one that has trained longer. An adapter without an update is only the base model."""
        if self.progress.updates and accuracy >= (self._best_accuracy or 0):
            checkpoints.save(self.learner, self.spec, self.progress, self._folder / files.BEST, with_optimiser=False)
            self._best_accuracy = accuracy

    def answer_the_judge(self, on_progress: Callable[[str], None]) -> None:
        try:
            asked = Exam.model_validate_json((self._folder / files.EXAM).read_bytes())
        except FileNotFoundError:
            return
        if asked.id != self._answered:
            self.save()  # so that the weights which were judged can be had
            marks = exam.sit(self.policy, self.task, asked, self.progress.step, self._at_once, on_progress)
            files.write_atomically(self._folder / files.MARKS, marks.model_dump_json().encode(), durable=False)
            self._answered = asked.id

    def save(self) -> None:
        if self.progress.step not in (0, self.saved_step):
            checkpoints.save(self.learner, self.spec, self.progress, self._checkpoints)
            self.saved_step = self.progress.step

    def _fitting(self, problems: Iterator[Problem]) -> Iterator[tuple[Problem, Tokens]]:
        for problem in problems:
            prompt = self.policy.prompt_tokens(problem.question, problem.earlier)
            if len(prompt) <= self.training.max_prompt_length:
                yield problem, prompt
