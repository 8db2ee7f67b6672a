"""The files in a node's folder, and how one is replaced without ever being seen half-written."""

import os
import tempfile
from pathlib import Path

# Written by the controller.
SPEC = "spec.json"
IDENTITY = "identity.key"
MEMBERS = "members.json"
# Written by the node.
STATUS = "status.json"
METRICS = "metrics.prom"
CHECKPOINTS = "checkpoints"

MODELS_VARIABLE = "FLEET_MODELS"
"""Names the folder that holds uploaded base models, each under its revision."""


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
