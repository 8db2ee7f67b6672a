"""The SQLite ledger: JSON records by fleet, kind and name. A write is on disk before it returns."""

import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, LiteralString, TypeVar

from filelock import FileLock

from fleet.errors import FleetError
from fleet.store import snapshots
from fleet_node.contract.value import Value

VERSION = 3
"""Earlier versions have the same table. The fields that their records lack have defaults, or `Store.find` adds them."""
_SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS records (
        kind TEXT NOT NULL, fleet TEXT NOT NULL, name TEXT NOT NULL, json TEXT NOT NULL, UNIQUE (kind, fleet, name)
    );
    CREATE INDEX IF NOT EXISTS by_host ON records (kind, fleet, json_extract(json, '$.placement.host'));
    PRAGMA user_version = {VERSION};
"""
_MOST_PARSED = 4096
Record = TypeVar("Record", bound=Value)


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "ledger.db"
        self._lock, self._has_news = threading.RLock(), False
        self._db = sqlite3.connect(self._path, timeout=60, isolation_level=None, check_same_thread=False)
        # A connection refers to itself, so it would keep its file open until a full collection.
        weakref.finalize(self, self._db.close).atexit = False
        [(version,)] = self.execute("PRAGMA user_version")
        if version > VERSION:
            raise FleetError(f"{self._path} was written by a newer fleet (format {version}); upgrade fleet")
        if version < VERSION:
            with FileLock(folder / "ledger.lock"):  # switching to WAL does not wait for other connections
                self._db.executescript(_SCHEMA)
        self.execute("PRAGMA synchronous = FULL")

    def execute(self, sql: str, *parameters: str | int) -> list[Any]:
        with self._lock:
            try:
                return self._db.execute(sql, parameters).fetchall()
            except sqlite3.Error as error:
                raise FleetError(f"the ledger {self._path} cannot be used: {error}") from error

    def write(self, is_news: bool, sql: str, *parameters: str | int) -> None:
        with self.transaction():
            self.execute(sql, *parameters)
            self._has_news |= is_news

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """May be nested. Never call the network inside one."""
        with self._lock:
            if self._db.in_transaction:
                yield
                return
            self.execute("BEGIN IMMEDIATE")
            try:
                yield
                self.execute("COMMIT")
                if self._has_news:
                    snapshots.outdate(self._path.parent)
            finally:
                self._has_news = False
                self._db.rollback()

    def fleet_names(self) -> list[str]:
        return [name for (name,) in self.execute("SELECT fleet FROM records WHERE kind = 'fleet' ORDER BY fleet")]


class Table(Generic[Record]):
    """One fleet's records of one kind, in the order in which they were first stored."""

    def __init__(self, ledger: Ledger, fleet: str, kind: str, record: type[Record], key: str = "name") -> None:
        self._ledger, self._scope, self._record, self._key = ledger, (kind, fleet), record, key
        self._parsed: dict[str, tuple[str, Record]] = {}

    def _select(self, clause: str, *parameters: str | int) -> list[Record]:
        sql = f"SELECT name, json FROM records WHERE kind = ? AND fleet = ? {clause}"
        return [self._parse(*row) for row in self._ledger.execute(sql, *self._scope, *parameters)]

    def _parse(self, name: str, text: str) -> Record:
        """The watcher reads each record many times for each time that it changes."""
        if (known := self._parsed.get(name)) is None or known[0] != text:
            if len(self._parsed) > _MOST_PARSED:
                self._parsed = {}
            known = self._parsed[name] = text, self._record.model_validate_json(text)
        return known[1]

    def all(self) -> list[Record]:
        return self._select("ORDER BY rowid")

    def count(self) -> int:
        [(count,)] = self._ledger.execute("SELECT count(*) FROM records WHERE kind = ? AND fleet = ?", *self._scope)
        return int(count)

    def get(self, name: str) -> Record | None:
        return next(iter(self._select("AND name = ?", name)), None)

    def where(self, json_path: LiteralString, value: str | bool) -> list[Record]:
        # An index is used only if the path is spelled out.
        return self._select(f"AND json_extract(json, '{json_path}') = ? ORDER BY rowid", value)

    def last(self, count: int) -> list[Record]:
        return self._select("ORDER BY rowid DESC LIMIT ?", count)[::-1]

    def keep_last(self, count: int) -> None:
        older = "SELECT rowid FROM records WHERE kind = ? AND fleet = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?"
        self._ledger.write(False, f"DELETE FROM records WHERE rowid IN ({older})", *self._scope, count)

    def put(self, record: Record, is_news: bool = True) -> None:
        """News outdates the snapshots of `status`. What changes with every poll is none."""
        sql = (
            "INSERT INTO records VALUES (?, ?, ?, ?) ON CONFLICT (kind, fleet, name) DO UPDATE SET json = excluded.json"
        )
        self._ledger.write(is_news, sql, *self._scope, getattr(record, self._key), record.model_dump_json())

    def update(self, name: str, change: Callable[[Record], Record]) -> None:
        """Change the record as it is now, if it still exists."""
        with self._ledger.transaction():
            if record := self.get(name):
                self.put(change(record))

    def set(self, name: str, /, **fields: Any) -> None:
        self.update(name, lambda record: record.but(**fields))

    def delete(self, name: str) -> None:
        self._ledger.write(True, "DELETE FROM records WHERE kind = ? AND fleet = ? AND name = ?", *self._scope, name)
