"""The header of a safetensors file, which says what the file holds without a byte of it being loaded."""

from pathlib import Path

from pydantic import TypeAdapter

from fleet_node.contract.value import Count, Value

_MAX_HEADER_BYTES = 16 * 2**20


class Entry(Value):
    dtype: str
    shape: list[Count]
    data_offsets: tuple[Count, Count]


def read_header(path: Path) -> dict[str, Entry]:
    """Raises ValueError unless the file is tensors from its header to its end."""
    with path.open("rb") as file:
        if (length := int.from_bytes(file.read(8), "little")) > _MAX_HEADER_BYTES:
            raise ValueError("it has no safetensors header")
        header = TypeAdapter(dict[str, object]).validate_json(file.read(length))
    entries = {name: Entry.model_validate(entry) for name, entry in header.items() if name != "__metadata__"}
    end = 0
    for start, stop in sorted(entry.data_offsets for entry in entries.values()):
        if start != end or stop < start:
            raise ValueError("its tensors overlap or leave gaps")
        end = stop
    if 8 + length + end != path.stat().st_size:
        raise ValueError("it holds more or less than its tensors")
    return entries
