"""A real model gets better at problems that it has never trained on."""

import torch

from fleet.errors import FleetError
from fleet.ops import models
from fleet.plan.sizing import CPU_LADDER
from fleet_node import loop
from fleet_node.swarm.pool import Pool
from tests import builders
from tests.rig.tools import require


def test_the_cpu_default_learns_arithmetic(tmp_path):
    [name] = CPU_LADDER
    try:
        base = models.resolve(name)
    except FleetError as error:
        require(False, f"needs {name}: {error}")
    assert base.shape.parameters == CPU_LADDER[name].parameters
    spec = builders.spec()
    spec = spec.but(run=spec.run.but(weights=base.weights), training=spec.training.but(eval_steps=8))
    torch.manual_seed(0)
    node = loop.Node(tmp_path, spec, Pool(builders.IDENTITIES[0], "arithmetic"), lambda: False)

    node.iterate()
    while (node.progress.accuracy or 0) <= 0.4 and node.progress.step < 24:
        node.iterate()

    assert node.progress.first_accuracy < 0.2 and node.progress.accuracy > 0.4
