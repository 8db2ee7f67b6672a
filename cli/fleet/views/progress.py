"""What each host is doing: a live table on a terminal, and a line for each change elsewhere."""

import threading
import time
from typing import Self

from rich.live import Live
from rich.table import Table

from fleet import units
from fleet.views.terminal import err, say, table, text

_ENDINGS = {"ready": "green", "released": "green", "stopped": "green", "failed": "red"}


class Progress:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._doing: dict[str, tuple[str, float]] = {}
        self._live: Live | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def __call__(self, host: str, doing: str) -> None:
        with self._lock:
            if self._doing.get(host, ("", 0))[0] == doing:
                return
            self._doing = self._doing | {host: (doing, time.monotonic())}
            if not err.is_terminal:
                say(f"{host}: {doing}", to=err)
            elif self._live is None:
                self._live = Live(console=err, get_renderable=self._table, transient=True, redirect_stdout=False)
                self._live.start(refresh=True)

    def clear(self) -> None:
        """Make way for other output."""
        with self._lock:
            if self._live:
                self._live.stop()
            self._live, self._doing = None, {}

    def _table(self) -> Table:
        now = time.monotonic()
        rows = [
            (host, None if doing in _ENDINGS else units.duration(now - since), text(doing, _ENDINGS.get(doing, "")))
            for host, (doing, since) in self._doing.items()
        ]
        return table(["Host", ">For", "Doing"], rows)
