"""Logs each incident and sends it to the user. One that cannot be sent waits, also for the next watcher."""

import logging
import time
from collections import defaultdict

from fleet.ops import notify
from fleet.store import keys
from fleet.store.fleets import Store
from fleet.watch.metrics import Health

log = logging.getLogger(__name__)
RETRY_SECONDS = 60.0


class Herald:
    def __init__(self, store: Store, health: Health) -> None:
        self._store, self._health = store, health
        self._logged: set[str] = set()
        self._sent: dict[str, set[str]] = defaultdict(set)
        self._retry_at: dict[str, float] = {}

    def tell(self, is_last_chance: bool = False) -> None:
        store = self._store
        if not (waiting := store.incidents.where("$.is_told", False)):
            return
        names = {incident.name for incident in waiting}
        for incident in waiting:
            if incident.name not in self._logged:
                self._health.incidents += 1
                log.info("%s", incident.text)
        self._logged, urls = names, keys.load_recipients(store.name)
        for number, url in enumerate(urls, start=1):
            unsent = [incident for incident in waiting if incident.name not in self._sent[url]]
            if unsent and (is_last_chance or time.monotonic() >= self._retry_at.get(url, 0)):
                if notify.send(url, store.name, unsent):
                    self._sent[url] = names
                    self._retry_at.pop(url, None)
                else:
                    if url not in self._retry_at:
                        store.add_incident(f"--notify URL {number} could not be sent to, so fleet keeps trying")
                    self._retry_at[url] = time.monotonic() + RETRY_SECONDS
        with store.transaction():
            for name in names.intersection(*(self._sent[url] for url in urls)):
                store.incidents.set(name, is_told=True)
