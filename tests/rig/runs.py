"""A run in the ledger, with an adapter that peft made, as if a node had trained it."""

from fleet.model import Node, RunRecord
from fleet.ops import models
from fleet.store.fleets import Store
from fleet_node.contract import checkpoint, files
from fleet_node.contract.spec import Lora, Run
from fleet_node.contract.status import Progress


def has_run(folder, name="node-1", step=10, accuracy=0.5):
    """Returns the model in fp32. The same node again saves another step of the same run."""
    import peft
    import torch
    import transformers

    (store := Store("default")).create()
    base, lora = models.resolve(str(folder)), Lora(r=4, lora_alpha=6)
    run = Run(id=f"abc{name[-1]}00", task="arithmetic", weights=base.weights, lora=lora)
    store.nodes.put(Node(name=name, peer_id=name, runs=[RunRecord(run=run, shape=base.shape, four_bit=False)]))
    torch.manual_seed(step)
    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", **lora.model_dump())
    untrained = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, use_kernels=False)
    model = peft.get_peft_model(untrained, config)
    for label, parameter in model.named_parameters():
        if "lora_B" in label:
            parameter.data.normal_(std=0.1)
    root, progress = store.paths.checkpoints(run.id), Progress(step=step, accuracy=accuracy, first_accuracy=0.1)
    for place, names in ((root, checkpoint.PAYLOAD), (root / files.BEST, checkpoint.ADAPTER_FILES)):
        with checkpoint.draft(place) as draft:
            model.save_pretrained(draft)
            (draft / checkpoint.ADAPTER_CONFIG).write_text('{"auto_mapping": "from a host"}')
            (draft / checkpoint.OPTIMISER).touch()
            digests = checkpoint.digests(draft, names)
            checkpoint.commit(draft, checkpoint.Manifest(run=run, generation=1, progress=progress, files=digests))
    return model.eval()
