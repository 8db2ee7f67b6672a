"""A learner to and from the checkpoint format. Nothing is pickled."""

import copy
from collections import defaultdict
from pathlib import Path

import torch
from peft import get_peft_model_state_dict, set_peft_model_state_dict
from safetensors.torch import load_file, save_file

from fleet_node.contract import checkpoint
from fleet_node.contract.spec import NodeSpec
from fleet_node.contract.status import Progress
from fleet_node.train.grpo import Learner
from fleet_node.train.policy import Policy


def save(learner: Learner, spec: NodeSpec, progress: Progress, root: Path, with_optimiser: bool = True) -> None:
    model = learner.policy.model
    config = copy.copy(model.peft_config["default"])
    config.base_model_name_or_path = spec.run.weights.name  # not the path that it has on this host
    moments = {
        f"{name}/{key}": tensor
        for name, parameter in learner.parameters.items()
        for key, tensor in learner.optimiser.state.get(parameter, {}).items()
    }
    with checkpoint.draft(root) as folder:
        config.save_pretrained(folder)
        save_file(get_peft_model_state_dict(model, save_embedding_layers=False), folder / checkpoint.ADAPTER)
        if with_optimiser:
            save_file(moments, folder / checkpoint.OPTIMISER)
        files = checkpoint.digests(folder, checkpoint.PAYLOAD if with_optimiser else checkpoint.ADAPTER_FILES)
        checkpoint.commit(
            folder, checkpoint.Manifest(run=spec.run, generation=spec.generation, progress=progress, files=files)
        )


def load_adapter(policy: Policy, folder: Path) -> None:
    set_peft_model_state_dict(policy.model, load_file(folder / checkpoint.ADAPTER))


def best_accuracy(root: Path) -> float | None:
    _, best = checkpoint.newest_usable(root, checkpoint.ADAPTER_FILES)
    return best.progress.accuracy if best else None


def restore(learner: Learner, spec: NodeSpec, root: Path) -> Progress | None:
    folder = checkpoint.newest_whole(root)
    if folder is None:
        return None
    manifest = checkpoint.read_manifest(folder)
    if manifest.run.id != spec.run.id:
        raise checkpoint.DamagedCheckpoint(f"{folder} belongs to run {manifest.run.id}, not {spec.run.id}")
    load_adapter(learner.policy, folder)
    index_of = {name: index for index, name in enumerate(learner.parameters)}
    state: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
    for label, tensor in load_file(folder / checkpoint.OPTIMISER).items():
        name, key = label.split("/")
        state[index_of[name]][key] = tensor
    learner.optimiser.load_state_dict(learner.optimiser.state_dict() | {"state": state})
    return manifest.progress
