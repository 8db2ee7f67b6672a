"""Writes results among the user's own files."""

import contextlib
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from filelock import FileLock

from fleet.errors import BadInput, FleetError
from fleet_node.contract.files import flush_to_disk, write_atomically

_RECORD = ".fleet-export"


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


@contextlib.contextmanager
def export_folder(out: Path, written: list[Path]) -> Iterator[Path]:
    """A draft to fill. Only once that is done do its files take their places, each at once, and go into `written`.

    An earlier export there is replaced, and any other file is kept.
    """
    draft, record = out / ".fleet-draft", out / _RECORD
    try:
        out.mkdir(parents=True, exist_ok=True)
        with FileLock(out / f"{_RECORD}.lock"):
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            try:
                yield draft
                earlier = set(record.read_text().splitlines() if record.exists() else ())
                names = sorted(path.name for path in draft.iterdir())
                for name in (name for name in names if name not in earlier and (out / name).exists()):
                    raise BadInput(f"{out / name} exists and is not from an export; move it, or choose another --out")
                for name in names:
                    flush_to_disk(draft / name)
                write_atomically(record, "\n".join(sorted({*earlier, *names})).encode())
                written += [(draft / name).replace(out / name) for name in names]
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise FleetError(f"cannot write in {out}: {error.strerror or error}") from error
