"""A trained model in memory, loaded as its node loads it."""

import functools
import os

from fleet_node.contract.files import MODELS_VARIABLE
from fleet_node.contract.jobs import Trained
from fleet_node.contract.spec import Size
from fleet_node.train.checkpoints import load_adapter
from fleet_node.train.policy import Policy


@functools.lru_cache(maxsize=1)
def load(model: Trained, size: Size) -> Policy:
    os.environ[MODELS_VARIABLE] = str(model.base.parent)
    weights = model.run.weights.but(revision=model.base.name, uploaded=True)
    load_adapter(policy := Policy(model.run.but(weights=weights), size), model.adapter)
    return policy
