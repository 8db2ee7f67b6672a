"""Rows from a file as people save it, or from a data set on the Hub."""

import csv
import io
import itertools
import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleet_node.tasks.task import BadTask, Row

MOST_BYTES = 256 * 2**20
MOST_ROWS = 2_000_000
_TITLE_LINES = 20
_DELIMITERS = ",;\t|"

Placed = tuple[str, Row]
"""A row, after where it is for messages."""


@dataclass(frozen=True)
class HubSet:
    name: str
    configuration: str | None = None
    columns: list[str] | None = None
    """Only these are downloaded."""


def column_name(heading: object) -> str:
    return re.sub(r"[-\s]+", "_", str(heading).strip().lower())


def field(row: Row, names: Sequence[str]) -> Any:
    """The first of these columns that the row has."""
    by_name = {column_name(name): value for name, value in row.items()}
    for name in (name for name in names if name in by_name):
        return by_name[name]
    others = f" (or {', '.join(names[1:])})" if names[1:] else ""
    raise BadTask(f"it has no column {names[0]}{others}, only {', '.join(map(str, row))[:200] or 'nothing'}")


def text_of(value: Any) -> str:
    """Of a cell, or of the last message in it."""
    if isinstance(value, list) and value and isinstance(value[-1], dict):
        value = value[-1].get("content")
    if isinstance(value, list | dict):
        raise BadTask(f"text was expected, and it has {json.dumps(value, default=str)[:60]}")
    return "" if value is None else str(value).replace("\r\n", "\n").strip()


def of_file(path: Path, heading: Collection[str]) -> Iterator[Placed]:
    """A table's header is the first line with one of the names in `heading`."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise BadTask(f"{path} is larger than the limit of 256 MiB")
        if path.suffix.lower() == ".parquet":
            return bounded(_parquet(path))
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadTask(f"{path} is not UTF-8 text; save it as UTF-8 (in a spreadsheet, as CSV UTF-8)") from error
    except OSError as error:
        raise BadTask(f"cannot read {path}: {error.strerror}") from error
    if "\0" in text:
        raise BadTask(f"{path} is not UTF-8 text; save it as UTF-8")
    return bounded(_table(path, text, heading) if path.suffix.lower() in (".csv", ".tsv") else _json(path, text))


def bounded(rows: Iterator[Placed]) -> Iterator[Placed]:
    yield from itertools.islice(rows, MOST_ROWS)
    for where, _ in rows:
        raise BadTask(f"{where}: there are more rows than the limit of {MOST_ROWS:,}")


def _json(path: Path, text: str) -> Iterator[Placed]:
    """Objects one after another, on a line each or not, or one list of them."""
    decoder, start, end, line = json.JSONDecoder(), 0, 0, 1
    while found := re.compile(r"[^\s,]").search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            where = f"{path}, line {getattr(error, 'lineno', line)}"
            raise BadTask(f"{where}: not valid JSON: {getattr(error, 'msg', error)}") from error
        for number, row in enumerate(value if isinstance(value, list) else [value], start=1):
            where = f"{path}, item {number}" if row is not value else f"{path}, line {line}"
            if not isinstance(row, dict):
                raise BadTask(f'{where}: expected an object, such as {{"question": ..., "answer": ...}}')
            yield where, row


def _table(path: Path, text: str, heading: Collection[str]) -> Iterator[Placed]:
    csv.field_size_limit(MOST_BYTES)
    title, delimiter = _find_header(path, lines := io.StringIO(text), heading)
    lines.seek(0)
    reader = csv.reader(itertools.islice(lines, title, None), delimiter=delimiter, skipinitialspace=True)
    names = [column_name(cell) for cell in next(reader)]
    if twice := next((name for name in names if name in heading and names.count(name) > 1), None):
        raise BadTask(f"{path}, line {title + 1}: two columns are named {twice}")
    width, line = max(index for index, name in enumerate(names) if name) + 1, reader.line_num
    for cells in reader:
        where, line = f"{path}, line {title + line + 1}", reader.line_num
        if any(map(str.strip, cells[width:])):
            raise BadTask(f"{where}: it has more cells than the header; put text with a {delimiter!r} in double quotes")
        if cells and "\n" in cells[-1] and (len(cells) < width or cells[-1].endswith("\n")) and text.count('"') % 2:
            raise BadTask(f"{where}: a double quote is not closed")
        if any(map(str.strip, cells)) and [*map(column_name, cells)] != names:
            yield where, dict(itertools.zip_longest(names[:width], cells[:width], fillvalue=""))


def _find_header(path: Path, lines: Iterator[str], heading: Collection[str]) -> tuple[int, str]:
    found = [
        (len(named), -number, delimiter)
        for number, line in enumerate(itertools.islice(lines, _TITLE_LINES))
        for delimiter in _DELIMITERS
        for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        if (named := set(map(column_name, cells)) & set(heading))
    ]
    if not found:
        raise BadTask(f"{path} has no header in its first {_TITLE_LINES} lines; name its columns: {', '.join(heading)}")
    _, number, delimiter = max(found, key=lambda one: one[:2])
    return -number, delimiter


def _parquet(path: Path) -> Iterator[Placed]:
    import pyarrow.parquet

    try:
        rows = (row for batch in pyarrow.parquet.ParquetFile(path).iter_batches(256) for row in batch.to_pylist())
        yield from ((f"{path}, row {number}", row) for number, row in enumerate(rows, start=1))
    except (ValueError, OSError) as error:
        raise BadTask(f"{path} is not a Parquet file: {error}") from error


def of_hub(source: HubSet) -> Iterator[tuple[Placed, bool | None]]:
    """Each row with whether it is in the test split, if there is one."""
    import datasets

    try:
        options = {"columns": source.columns} if source.columns else {}
        splits = datasets.load_dataset(source.name, source.configuration, streaming=True, **options)
        has_both = "train" in splits and "test" in splits
        for split in ("test", "train") if has_both else ["train" if "train" in splits else next(iter(splits))]:
            rows = ((f"{source.name}, {split} row {n}", row) for n, row in enumerate(splits[split], start=1))
            yield from ((placed, split == "test" if has_both else None) for placed in bounded(rows))
    except BadTask:
        raise
    except Exception as error:  # the library passes on whatever its HTTP client raises
        said = str(error).strip().partition("\n")[0][:300]
        raise BadTask(f"cannot load {source.name} from the Hub: {said}; try again, or name a file") from error
