"""The files in a node's folder, and how one is replaced without ever being seen half-written."""

import os
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

# Written by the controller.
SPEC = "spec.json"
IDENTITY = "identity.key"
MEMBERS = "members.json"
EXAM = "exam.json"
# Written by the node.
STATUS = "status.json"
METRICS = "metrics.prom"
MARKS = "marks.json"
ROSTERS = "rosters.json"
"""Other fleets' member lists, as it last heard them."""
CHECKPOINTS = "checkpoints"
BEST = "best"
"""The adapter that has scored highest, as a checkpoint without the optimiser."""

MODELS_VARIABLE = "FLEET_MODELS"
"""Names the folder that holds uploaded base models, each under its revision."""
# Only these are uploaded or exported: a folder may also hold notes, tokens and pickles.
MODEL_FILES = [
    *("config.json", "generation_config.json", "model*.safetensors", "model.safetensors.index.json"),
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt"),
    *("merges.txt", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja", "chat_template.json"),
]


def of_model(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if any(fnmatchcase(path.name, one) for one in MODEL_FILES)]


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Replace `path` with a file that only its owner can read."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
        if durable:
            flush_to_disk(Path(draft))
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    if durable:
        flush_to_disk(path.parent)
