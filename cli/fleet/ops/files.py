"""Writes results among the user's own files."""

from collections.abc import Mapping
from pathlib import Path

from fleet.errors import BadInput
from fleet_node.contract.files import write_atomically


def write_all(files: Mapping[Path, bytes], is_private: bool = False, may_replace: bool = False) -> list[Path]:
    """Nothing is written if any of them would take the place of something else."""
    for path, data in files.items():
        if path.exists() and not (path.is_file() and (may_replace or path.read_bytes() == data)):
            raise BadInput(f"{path} exists and holds something else; move it, or write to another place")
    for path, data in files.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, data) if is_private else path.write_bytes(data)
        except OSError as error:
            raise BadInput(f"cannot write {path}: {error.strerror}") from error
    return list(files)
