"""The tasks that exist, with what the controller must know to size and install each."""

from dataclasses import dataclass

from fleet_node.contract.spec import Device, Training


@dataclass(frozen=True)
class TaskEntry:
    factory: str
    """`module:callable` that builds the task on a node."""
    training: Training
    locks: tuple[str, ...] = ()
    """Locks in node/locks that it needs beside torch's."""


_SHORT_ANSWERS = Training(learning_rate=3e-4, max_prompt_length=128, max_completion_length=16, eval_steps=4)
_WORKED_ANSWERS = Training(learning_rate=2e-5, max_prompt_length=768, max_completion_length=256, eval_steps=25)

TASKS = {
    "arithmetic": TaskEntry("fleet_node.tasks.arithmetic:Arithmetic", _SHORT_ANSWERS),
    "reasoning-easy": TaskEntry("fleet_node.tasks.reasoning:EasyReasoning", _SHORT_ANSWERS, ("reasoning",)),
    "reasoning": TaskEntry("fleet_node.tasks.reasoning:Reasoning", _WORKED_ANSWERS, ("reasoning",)),
}

DEFAULT_TASK: dict[Device, str] = {"cuda": "reasoning", "cpu": "reasoning-easy"}
