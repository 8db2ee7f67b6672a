"""Whom a node hears: its own fleet, as the watcher says, and other fleets, as signed rosters say."""

import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import TypeAdapter

from fleet_node.contract.files import write_atomically
from fleet_node.contract.roster import Door, Roster, SignedRoster
from fleet_node.contract.signing import opened
from fleet_node.contract.spec import Members

_SAVED = TypeAdapter(list[SignedRoster])


class Membership:
    def __init__(self, memory: Path | None = None) -> None:
        """With a `memory`, a restart forgets neither a withdrawal nor the founder's latest doors."""
        self.told = Members()
        self.peer_ids: frozenset[str] = frozenset()
        self._memory = memory
        self._rosters: dict[str, tuple[SignedRoster, Roster]] = {}

    def tell(self, members: Members) -> None:
        if members == self.told:
            return
        self.told = members
        if members.roster:
            self._rosters[members.roster.key] = members.roster, opened(members.roster)
        self._settle()
        with contextlib.suppress(OSError, ValueError):  # peers tell it again
            self.learn(_SAVED.validate_json(self._memory.read_bytes()) if self._memory else [])

    def learn(self, rosters: Iterable[SignedRoster]) -> None:
        """Raises ValueError for a forgery."""
        own = self.told.roster and self.told.roster.key
        for signed in (one for one in rosters if one.key in self._signers() and one.key != own):
            if (roster := opened(signed)).serial > self.serials().get(signed.key, -1):
                self._rosters[signed.key] = signed, roster
                self._settle()
                with contextlib.suppress(OSError):
                    if self._memory:
                        write_atomically(self._memory, _SAVED.dump_json(self.newer_than({})), durable=False)

    def serials(self) -> dict[str, int]:
        return {key: roster.serial for key, (_, roster) in self._rosters.items()}

    def newer_than(self, serials: Mapping[str, int]) -> list[SignedRoster]:
        """The founder's first, because the others count only through it. Then this fleet's."""
        newer = [signed for key, (signed, roster) in self._rosters.items() if roster.serial > serials.get(key, -1)]
        return sorted(newer, key=lambda one: (one.key != self.told.founder, one != self.told.roster))

    @property
    def doors(self) -> list[Door]:
        """Never a guest's, which could send every node to an address of its choosing."""
        is_guest = self.told.roster and self.told.roster.key != self.told.founder
        return list(dict.fromkeys([*self.told.doors, *(self._founders().doors if is_guest else ())]))

    def _founders(self) -> Roster:
        found = self._rosters.get(self.told.founder or "")
        return found[1] if found else Roster()

    def _signers(self) -> set[str | None]:
        return {self.told.founder, *self._founders().guests}

    def _settle(self) -> None:
        kept = self._signers() | {self.told.roster and self.told.roster.key}
        self._rosters = {key: pair for key, pair in self._rosters.items() if key in kept}
        self.peer_ids = self.told.peer_ids.union(*(roster.peer_ids for _, roster in self._rosters.values()))
