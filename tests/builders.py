"""Values with everything filled in but what a test cares about."""

from fleet.market import Offer, Order
from fleet.model import Card, Facts, Node, Placement, RunRecord, Slot
from fleet.plan import sizing
from fleet_node.contract.catalogue import entry_of
from fleet_node.contract.identity import Identity
from fleet_node.contract.spec import Lora, NodeSpec, Run, Size, Weights
from fleet_node.contract.status import NodeStatus

CPU_SIZE = Size(device="cpu", precision="fp32", groups=4, micro_batch=8)


def card(free_gib=23.5, capability=8.6, index=0, **changes):
    mib = round(free_gib * 1024)
    values = {"model": "NVIDIA GeForce RTX 3090", "total_mib": mib, "free_mib": mib, "capability": capability}
    return Card(uuid=f"GPU-{index}", index=index, **values | changes)


def slot(free_gib=23.5, capability=8.6):
    return Slot(card=card(free_gib, capability), on_gpu=True, memory_mib=round(free_gib * 1024))


def facts(**changes):
    return Facts(
        **{
            "root": "/root/.fleet",
            "system": "Linux x86_64",
            "uid": 0,
            "gid": 0,
            "can_be_root": True,
            "has_apt": True,
            "has_python": True,
            "in_container": False,
            "docker": "missing",
            "containers": 0,
            "has_toolkit": False,
            "cores": 8,
            "cpu_has_bf16": False,
            "ram_mib": 64 * 1024,
            "disk_free_mib": 500 * 1024,
            "driver_major": 580,
            "cards": [card()],
            "gpu_error": None,
            "present": [],
        }
        | changes
    )


def offer(id="A", usd=0.1, gpus=1, **changes):
    values = {"gpu_model": "NVIDIA GeForce RTX 3090", "vram_mib": 24576, "cuda_major": 13, "ram_mib": 64 * 1024}
    values |= {"provider": "octa", "machine": id, "free_disk_gb": 500, "disk_usd_per_gb_hour": 0}
    return Offer(id=id, gpus=gpus, machine_usd_per_hour=usd, **values | changes)


def spec(model="/models/tiny", task="arithmetic", run_id="run", generation=1, name="node-1", size=CPU_SIZE):
    """A model given as a path is found through FLEET_MODELS, under its folder's name."""
    weights = Weights(name=str(model), revision=str(model).rpartition("/")[2], uploaded=True)
    run = Run(id=run_id, task=task, weights=weights, lora=Lora())
    return NodeSpec(name=name, generation=generation, run=run, training=entry_of(task).training, size=size)


def node(name="node-1", model="Qwen/Qwen2.5-0.5B-Instruct", host=None, task="reasoning", where=None):
    node_spec = spec(model, task, f"run-of-{name}", name=name)
    record = RunRecord(run=node_spec.run, shape=sizing.GPU_LADDER[model], four_bit=False)
    placement = host and Placement(host=host, slot=where or slot(), spec=node_spec, runtime="process", software="")
    return Node(name=name, peer_id=f"Qm{name}", generation=1, runs=(record,), placement=placement)


def status(**changes):
    return NodeStatus(**{"generation": 1, "pid": 7, "starts": 1, "started_at": 0, "written_at": 1000} | changes)


IDENTITIES = [Identity.generate() for _ in range(4)]


def order(offered, image="ubuntu:24.04", intent="0" * 16):
    offered = offered.but(disk_gb=30)
    return Order(offer=offered, image=image, fleet_id="a" * 12, intent=intent, public_key="ssh-ed25519 AAAA")
