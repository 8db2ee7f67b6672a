"""Which model and what batch a slot gets."""

import functools

from fleet import units
from fleet.model import Slot
from fleet_node.contract.footprint import MIB, Shape, peak_mib
from fleet_node.contract.spec import Lora, Precision, Size, Training


def _shape(
    hidden: int, mlp: int, layers: int, heads: int, kv_heads: int, vocabulary: int, *, tied: bool, kind: str = "qwen2"
) -> Shape:
    return Shape(
        model_type=kind,
        hidden_size=hidden,
        intermediate_size=mlp,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        vocab_size=vocabulary,
        tie_word_embeddings=tied,
    )


# Smallest first. The shapes are here so that a plan can be made without asking the Hub.
GPU_LADDER = {
    "Qwen/Qwen2.5-0.5B-Instruct": _shape(896, 4864, 24, 14, 2, 151936, tied=True),
    "Qwen/Qwen2.5-1.5B-Instruct": _shape(1536, 8960, 28, 12, 2, 151936, tied=True),
    "Qwen/Qwen2.5-3B-Instruct": _shape(2048, 11008, 36, 16, 2, 151936, tied=True),
    "Qwen/Qwen2.5-7B-Instruct": _shape(3584, 18944, 28, 28, 4, 152064, tied=False),
    "Qwen/Qwen2.5-14B-Instruct": _shape(5120, 13824, 48, 40, 8, 152064, tied=False),
    "Qwen/Qwen2.5-32B-Instruct": _shape(5120, 27648, 64, 40, 8, 152064, tied=False),
    "Qwen/Qwen2.5-72B-Instruct": _shape(8192, 29568, 80, 64, 8, 152064, tied=False),
}
CODER_LADDER = {name.replace("2.5-", "2.5-Coder-"): shape for name, shape in GPU_LADDER.items() if "72B" not in name}
CPU_LADDER = {"HuggingFaceTB/SmolLM2-135M-Instruct": _shape(576, 1536, 30, 9, 3, 49152, tied=True, kind="llama")}

_USEFUL_GROUPS = 4
_FOUR_BIT_FROM_PARAMETERS = 6e9
_FOUR_BIT_PACE_MIB = 40 * 1024
_WITHOUT_BF16_PARAMETERS = 4e9


def ladder(slot: Slot, for_code: bool) -> dict[str, Shape]:
    return (CODER_LADDER if for_code else GPU_LADDER) if slot.on_gpu else CPU_LADDER


def precision(slot: Slot) -> Precision:
    if not (slot.on_gpu and slot.card):
        return "bf16" if slot.cpu_has_bf16 else "fp32"
    return "bf16" if (slot.card.capability or 0) >= 8 else "fp16"


def download_mib(shape: Shape) -> int:
    return shape.parameters * 2 // MIB


@functools.lru_cache(maxsize=256)  # a market asks this for each of its cards
def _sizes(
    shape: Shape, lora: Lora, training: Training, on_gpu: bool, kind: Precision, four_bit: bool
) -> list[tuple[Size, int]]:
    """Largest first, each with its peak. A CPU gains no speed from a larger batch, so it stops at the least useful."""
    sizes = [
        Size(device="cuda" if on_gpu else "cpu", precision=kind, four_bit=four_bit, groups=groups, micro_batch=micro)
        for groups in (16, 8, 4, 2, 1)
        for micro in (8, 4, 2, 1)
        if on_gpu or groups <= _USEFUL_GROUPS
    ]
    return [(size, peak_mib(shape, lora, training, size)) for size in sizes]


def fit(shape: Shape, lora: Lora, training: Training, slot: Slot, four_bit: bool) -> Size | None:
    if four_bit and not slot.on_gpu:
        return None
    sizes = _sizes(shape, lora, training, slot.on_gpu, precision(slot), four_bit)
    return next((size for size, peak in sizes if peak <= slot.memory_mib), None)


def _may_quantise(shape: Shape, slot: Slot) -> bool:
    return slot.on_gpu and shape.parameters >= _FOUR_BIT_FROM_PARAMETERS


def best_fit(shape: Shape, lora: Lora, training: Training, slot: Slot) -> Size | None:
    """At full precision, unless that does not fit or only 4 bits keep a useful pace."""
    ways = (False, True) if _may_quantise(shape, slot) else (False,)
    sizes = [size for four_bit in ways if (size := fit(shape, lora, training, slot, four_bit))]
    return max(sizes, key=lambda size: _keeps_pace(shape, size, slot), default=None)


def is_roomy(shape: Shape, lora: Lora, training: Training, slot: Slot) -> bool:
    size = best_fit(shape, lora, training, slot)
    return bool(size and size.groups >= _USEFUL_GROUPS and not size.four_bit)


def _keeps_pace(shape: Shape, size: Size, slot: Slot) -> bool:
    """A full batch; 4 bits only on data-centre-sized cards; nothing large on cards from before bf16."""
    return (
        size.groups >= _USEFUL_GROUPS
        and (not size.four_bit or slot.memory_mib >= _FOUR_BIT_PACE_MIB)
        and (size.precision != "fp16" or shape.parameters <= _WITHOUT_BF16_PARAMETERS)
    )


def default_model(
    models: dict[str, Shape], lora: Lora, training: Training, slot: Slot, disk_mib: int
) -> tuple[str, Size] | None:
    """The largest rung that keeps a useful pace and fits the disk, or else the smallest if it fits at all."""
    rungs = list(models.items())
    for name, shape in reversed(rungs):
        size = best_fit(shape, lora, training, slot)
        if size and (name == rungs[0][0] or (_keeps_pace(shape, size, slot) and download_mib(shape) <= disk_mib)):
            return name, size
    return None


def why_not(name: str, shape: Shape, lora: Lora, training: Training, slot: Slot, models: dict[str, Shape]) -> str:
    _, least = _sizes(shape, lora, training, slot.on_gpu, precision(slot), _may_quantise(shape, slot))[-1]
    where = slot.card.model if slot.on_gpu and slot.card else "the CPU"
    fitting = [rung for rung, other in models.items() if best_fit(other, lora, training, slot)]
    remedy = f"{fitting[-1]} would fit" if fitting else "free some memory, or shorten the lengths in the train block"
    return f"{name} needs {units.gib(least)}, and a node on {where} has {units.gib(slot.memory_mib)}; {remedy}"
