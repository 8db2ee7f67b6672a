"""What to do about a host that is not well, and when to rent another for one that is lost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fleet import units
from fleet.model import Fleet, Host, Node, Observation, Tries, Vacancy

PATIENCE_SECONDS = 10
"""How long a symptom must last: a host that wakes from a pause looks dead for a moment."""
SILENT_SECONDS = 15 * 60
ALL_SILENT_SECONDS = 60 * 60
"""When several hosts fall silent together, it is likelier that this machine's network blocks SSH."""
MOST_REPAIRS = 5
CALM_SECONDS = 15 * 60
"""After which a host's earlier repairs no longer count."""
VACANCY_SECONDS = 24 * 3600
"""A rental that was last heard of longer ago is not replaced: the user may believe that the bill has ended."""
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 30, 8 * 60


@dataclass(frozen=True)
class Restart:
    reasons: Mapping[str, str]
    """By node."""


@dataclass(frozen=True)
class Replace:
    reason: str


def is_due(tries: Tries, now: float) -> bool:
    pause = min(_FIRST_PAUSE_SECONDS * 2 ** min(tries.count - 1, 16), _LONGEST_PAUSE_SECONDS) if tries.count else 0
    return bool(abs(now - tries.at) >= pause)  # the clock may have been set back


def symptom(node: Node, seen: Observation) -> str | None:
    """Why a restart might help the node. Its own errors are left to its runtime, which tries it again anyway."""
    status, health = seen.of(node), seen.health(node)
    if seen.host_clock is None:
        return None
    if status is None:
        return "has left no trace, as after a reboot"
    if health == "down":
        return f"has had no heartbeat for {units.duration(seen.host_clock - status.written_at)}"
    if health == "failed" and status.is_hosts_fault:
        return f"failed: {status.error}"
    return "is stalled" if health == "stalled" else None


def treat(
    host: Host, symptoms: Mapping[str, str], silent_seconds: float, are_all_silent: bool, now: float
) -> Restart | Replace | None:
    """`symptoms` have outlasted the patience. Silence counts only while the host's provider answers."""
    if host.leaving or host.state == "pending":
        return None
    if host.rental:
        is_stopped = host.rental.trouble == "stopped"
        if silent_seconds >= (ALL_SILENT_SECONDS if are_all_silent and not is_stopped else SILENT_SECONDS):
            silence = f"has not answered for {units.duration(silent_seconds)}"
            return Replace(f"{'is stopped at the provider, and ' * is_stopped}{silence}")
    if not symptoms or not is_due(host.repairs, now):
        return None
    if host.rental and host.repairs.count >= MOST_REPAIRS:
        return Replace(f"is not well after {MOST_REPAIRS} repairs ({host.problem or next(iter(symptoms.values()))})")
    return Restart(symptoms)


def why_not_replace(fleet: Fleet, heard_at: float, now: float) -> str | None:
    if fleet.renting_halted or not fleet.active:
        return fleet.renting_halted or "the fleet is down"
    if now - heard_at > VACANCY_SECONDS:
        return "it was last heard of over a day ago"
    if len(lately := _within_a_day(fleet.lost_at, now)) >= max(5, fleet.rented_gpus):
        return f"{len(lately)} were replaced within a day"
    return None


def with_vacancy(fleet: Fleet, gpus: int, heard_at: float, now: float) -> Fleet:
    before = fleet.vacancy or Vacancy(gpus=0, heard_at=0)
    return fleet.but(
        vacancy=Vacancy(gpus=before.gpus + gpus, heard_at=max(heard_at, before.heard_at)),
        lost_at=(*_within_a_day(fleet.lost_at, now), now),
    )


def _within_a_day(times: Sequence[float], now: float) -> list[float]:
    return [at for at in times if now - at < VACANCY_SECONDS]
