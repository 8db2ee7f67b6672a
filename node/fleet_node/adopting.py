"""From a peer's group to one that this node may train on.

Nothing of the sender's is believed: the problem is rebuilt from its id, and the text is scored here. Scoring cannot see
words that are planted beside a right answer, so such an answer must also be one that this model might have written.
"""

import functools
import itertools
import statistics
from collections.abc import Callable, Iterator, Sequence

from fleet_node.contract.spec import Training
from fleet_node.contract.status import Refusal
from fleet_node.swarm.messages import SharedGroup
from fleet_node.swarm.pool import Pool
from fleet_node.tasks.codezero import CodeZero
from fleet_node.tasks.task import PROBLEM_IDS, BadTask, Task
from fleet_node.train.grpo import Group
from fleet_node.train.policy import Policy

# In nats. One odd word, however odd, is no reason to refuse; three close together are.
_USUAL_SURPRISE, _MOST_A_TOKEN, MOST_EXCESS = 3.0, 8.0, 17.0


def excess_surprise(surprises: Sequence[float], usual: float) -> float:
    """Of the stretch of tokens that has the most, so that a long plain text cannot hide a planted line."""
    excesses = (min(one - usual, _MOST_A_TOKEN) for one in surprises)
    return max(itertools.accumulate(excesses, lambda run, excess: max(0.0, run + excess), initial=0.0))


class Adopter:
    def __init__(self, policy: Policy, task: Task, training: Training, pool: Pool) -> None:
        self._policy, self._task, self._training, self._pool = policy, task, training, pool

    def groups(self, own: Sequence[Group], micro_batch: int) -> Iterator[Group]:
        """Those that are not drawn from it are dropped, since fresher ones will have come by the next iteration."""
        usual = functools.cache(lambda: self._usual_surprise(own, micro_batch))
        for author, shared in self._pool.take():
            self._policy.check_stop()
            outcome = self._rebuilt(shared)
            if isinstance(outcome, Group):
                outcome = self._screened(outcome, micro_batch, usual)
            if isinstance(outcome, Group):
                yield outcome
            else:
                self._pool.refuse(author, outcome)

    def _rebuilt(self, shared: SharedGroup) -> Group | Refusal:
        policy, task, training = self._policy, self._task, self._training
        if shared.problem_id >= PROBLEM_IDS and not isinstance(task, CodeZero):
            return "unknown-problem"
        try:
            if (problem := task.problem(shared.problem_id)).held_out:
                return "held-out"
            prompt = policy.prompt_tokens(problem.question, problem.earlier)
            rollouts = [
                policy.retokenise(one.text, one.finished) for one in shared.rollouts[: training.num_generations]
            ]
            rollouts = [rollout for rollout in rollouts if 0 < len(rollout.tokens) <= training.max_completion_length]
            if len(prompt) > training.max_prompt_length or len(rollouts) < 2:
                return "too-long"
            rewards = task.score(problem, [rollout.text for rollout in rollouts])
        except LookupError:
            return "unknown-problem"
        except BadTask:
            return "unscored"
        group = Group(problem.id, prompt, rollouts, rewards, task.least_spread, is_foreign=True)
        return group if group.has_signal else "no-signal"

    def _usual_surprise(self, own: Sequence[Group], micro_batch: int) -> float:
        """More where this model's own text surprises it too, as at a high temperature."""
        if not own:
            return _USUAL_SURPRISE
        completions = [rollout.tokens for rollout in own[0].rollouts[:micro_batch]]
        surprises = self._policy.surprises(own[0].prompt, completions, self._training.temperature)
        return max(_USUAL_SURPRISE, 1 + statistics.fmean(itertools.chain(*surprises)))

    def _screened(self, group: Group, micro_batch: int, usual: Callable[[], float]) -> Group | Refusal:
        """The worst answers only set the baseline, so they need no screen."""
        scored, worst = list(zip(group.rollouts, group.rewards, strict=True)), min(group.rewards)
        better, odd = list({rollout.tokens: None for rollout, reward in scored if reward > worst}), set()
        for some in (better[start : start + micro_batch] for start in range(0, len(better), micro_batch)):
            surprises = self._policy.surprises(group.prompt, some, self._training.temperature)
            for tokens, its in zip(some, surprises, strict=True):
                if excess_surprise(its, _USUAL_SURPRISE) > MOST_EXCESS and excess_surprise(its, usual()) > MOST_EXCESS:
                    odd.add(tokens)
        if odd.issuperset(better):
            return "implausible"
        rollouts, rewards = zip(
            *(pair for pair in scored if pair[0].tokens not in odd or pair[1] == worst), strict=True
        )
        return Group(group.problem_id, group.prompt, rollouts, rewards, group.least_spread, is_foreign=True)
