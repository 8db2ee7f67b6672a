"""Tells a rental that can end itself when to do so: an hour after the limit, if this machine has not released it."""

import math
import time

from fleet.hosts.link import at
from fleet.ops.machine import Machine
from fleet.plan import money

_SLACK_SECONDS = 60


class Backstop:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._told: float | None = None

    def keep_current(self) -> None:
        store, rental, now = self._machine.store, self._machine.host.rental, time.time()
        if not (rental and rental.offer.ends_itself):
            return
        left = money.seconds_left(store.fleet(), store.usd_per_hour(), store.usd_spent(now), now)
        left += money.BACKSTOP_SECONDS
        if self._told is None or not math.isclose(now + left, self._told, rel_tol=0, abs_tol=_SLACK_SECONDS):
            when = "never" if left == math.inf else f"$(($(date +%s) + {round(left)}))"  # by the host's own clock
            file = at("ends-at")
            self._machine.link.run(f'umask 077; mkdir -p "$root"; echo {when} >{file}.$$; mv {file}.$$ {file}')
            self._told = now + left
