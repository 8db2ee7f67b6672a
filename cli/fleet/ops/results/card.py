"""The model card that goes to the Hub."""

import re

import yaml

from fleet import units
from fleet.ops import models
from fleet.ops.results.export import gguf_name
from fleet.ops.results.runs import Saved
from fleet.readings import Curve, Pushed
from fleet_node.contract.catalogue import title_of

_TEXT = """---
{metadata}---

# {repository}

A LoRA adapter for {base}, trained by GRPO on fleet's `{task}` task, in a swarm that shares its rollouts.

| | |
|---|---|
| Base model | {base}, revision `{revision}` |
| Steps | {progress.step:,}, with {progress.updates:,} weight updates and {progress.tokens:,} sampled tokens |
| Held-out accuracy | {before} before, {after} after |
| LoRA | r = {lora.r}, alpha = {lora.lora_alpha} |
| Hardware | {hardware} |
| Energy | {energy} |

The accuracy is the node's own measure, sampled at the training temperature on up to 128 problems. By default, fleet
publishes the step that scored highest, which flatters it.

```python
from peft import AutoPeftModelForCausalLM

model = AutoPeftModelForCausalLM.from_pretrained("{repository}")
```
"""
_GGUF = """
The GGUF files ({quants}) are of step {step:,}:

```sh
llama-cli --hf-repo {repository} --hf-file {file}
```
"""


def _as_text(outside: str) -> str:
    return re.sub(r"[^\w .+/-]", "", outside, flags=re.ASCII)


def card(repository: str, saved: Saved, curve: Curve | None, pushed: Pushed) -> str:
    run, progress = saved.of.record.run, saved.manifest.progress
    metadata = {"library_name": "peft", "pipeline_tag": "text-generation", "tags": ["grpo", "lora", "swarm-fleet"]}
    if not models.is_folder(run.weights.name):
        metadata["base_model"] = run.weights.name
    joules = curve and curve.joules
    text = _TEXT.format(
        metadata=yaml.safe_dump(metadata),
        repository=repository,
        base=_as_text(run.weights.public_name),
        revision=run.weights.revision,
        task=title_of(run.task),
        progress=progress,
        lora=run.lora,
        before=units.percent(progress.first_accuracy) or "unknown",
        after=units.percent(progress.accuracy) or "unknown",
        hardware=_as_text(curve.gpu or "CPU") if curve else "unknown",
        energy=f"{joules / 3.6e6:.3g} kWh in the whole run, from the GPU's power while it was watched"
        if joules
        else "Not measured",
    )
    if pushed.quants:
        about = {"quants": ", ".join(pushed.quants), "step": pushed.gguf_step, "file": gguf_name(pushed.quants[0])}
        text += _GGUF.format(repository=repository, **about)
    return text
