"""`fleet export`: a run's adapter as it is, merged into its base model, or as GGUFs."""

import json
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from fleet import units
from fleet.environment import environment_without_secrets
from fleet.errors import FleetError
from fleet.ops import models
from fleet.ops.files import export_folder
from fleet.ops.results.runs import Saved
from fleet.ops.results.workbench import Say, Workbench, require_disk
from fleet.store.fleets import Store
from fleet_node.contract import checkpoint, tensors
from fleet_node.contract.footprint import MIB, Shape
from fleet_node.contract.jobs import Conversion

Format = Literal["adapter", "merged", "gguf"]
_BYTES_A_PARAMETER = {"F16": 2.0, "Q3_K_M": 0.55, "Q4_K_M": 0.68, "Q5_K_M": 0.76, "Q6_K": 0.85}
_UNALIGNED_BYTES_A_PARAMETER = 1.1  # rows that are no multiple of 256 long get up to eight bits
_BASE_MIB = 400


def gguf_name(quant: str) -> str:
    return f"model-{quant}.gguf"


def default_folder(saved: Saved, format: Format) -> Path:
    return Path(f"{saved.of.node.name}-{saved.of.id[:6]}-{format}")


def export(store: Store, saved: Saved, format: Format, quants: Sequence[str], out: Path, say: Say) -> list[Path]:
    files: list[Path] = []
    bench, shape = Workbench(store, say), saved.of.record.shape
    if format == "adapter":
        require_disk(out, saved.manifest.files[checkpoint.ADAPTER].size / MIB, "the adapter")
    else:
        _require_room(bench, shape, format, quants, out)
    with export_folder(out, files) as draft:
        if format == "adapter":
            write_adapter(saved, draft, saved.of.record.run.weights.name)
        else:
            _convert(bench, saved, format, quants, draft, say)
    return files


def _require_room(bench: Workbench, shape: Shape, format: Format, quants: Sequence[str], out: Path) -> None:
    least = _UNALIGNED_BYTES_A_PARAMETER if shape.hidden_size % 256 else 0
    each = 4 if format == "merged" else sum(max(least, _BYTES_A_PARAMETER[quant]) for quant in {"F16", *quants})
    require_disk(out, shape.parameters * each / MIB + 16, "this export")
    # The quantiser holds the largest tensor in fp32, beside its input and output.
    largest = shape.hidden_size * max(shape.vocab_size, shape.mlp_width) * (format == "gguf")
    if (needed := _BASE_MIB + largest * 8 / MIB) > (free := bench.facts().ram_mib):
        raise FleetError(f"this export needs {units.gib(needed)} of memory, and {units.gib(free)} is free; free some")


def write_adapter(saved: Saved, folder: Path, base_model: str) -> None:
    """The configuration is made here: a host's own could send peft to any repository, and have it run code."""
    run = saved.of.record.run
    shutil.copyfile(saved.folder / checkpoint.ADAPTER, folder / checkpoint.ADAPTER)
    layers = {
        name.rpartition(".lora_")[0].rpartition(".")[2] for name in tensors.read_header(folder / checkpoint.ADAPTER)
    }
    config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "target_modules": sorted(layers), **run.lora.model_dump()}
    revision = None if models.is_folder(run.weights.name) else run.weights.revision
    config |= {"base_model_name_or_path": base_model, "revision": revision}
    (folder / checkpoint.ADAPTER_CONFIG).write_text(json.dumps(config, indent=2) + "\n")


def _convert(
    bench: Workbench, saved: Saved, format: Literal["merged", "gguf"], quants: Sequence[str], draft: Path, say: Say
) -> None:
    (adapter := draft / "adapter").mkdir()
    write_adapter(saved, adapter, "")  # a copy, because the watcher prunes checkpoints meanwhile
    model, whole = bench.trained(saved).but(adapter=adapter.absolute()), draft / gguf_name("F16")
    with bench.program(["export"], "export") as ask:
        modelfile = ask(
            Conversion(model=model, format=format, out=(whole if format == "gguf" else draft).absolute()), say
        )
    shutil.rmtree(adapter)
    if format == "merged":
        return
    for quant in (quant for quant in quants if quant != "F16"):
        command = [
            bench.llama_program("llama-quantize"),
            str(whole.absolute()),
            str(draft.absolute() / gguf_name(quant)),
        ]
        say(f"quantising to {quant}")
        done = subprocess.run([*command, quant], capture_output=True, env=environment_without_secrets(), check=False)
        if done.returncode:
            raise FleetError(f"llama-quantize failed: {done.stderr[-400:].decode(errors='replace').strip()}")
    if "F16" not in quants:
        whole.unlink()
    first = "Q4_K_M" if "Q4_K_M" in quants else quants[0]
    (draft / "Modelfile").write_text(f"FROM ./{gguf_name(first)}\n{modelfile}")
