"""Errors, typed by what the caller should do next. Each message gives the cause and, where there is one, the remedy."""

import difflib
from collections.abc import Iterable, Mapping


def unknown(word: str, choices: Iterable[str]) -> str:
    known = sorted(choices)
    close = difflib.get_close_matches(word, known, n=1)
    return f"did you mean {close[0]}?" if close else f"expected one of {', '.join(known)}"


class FleetError(Exception):
    exit_code = 1


class BadInput(FleetError):
    exit_code = 2


class StillBilling(FleetError):
    exit_code = 3


class Cancelled(FleetError):
    """The host is no longer wanted, so the work on it was dropped."""


class HostError(FleetError):
    """One host failed; the others go on."""


class Unreachable(HostError):
    pass


class TurnedAway(Unreachable):
    """Its gateway answers and hangs up, as it does while someone else has its one connection."""


class LoginRefused(HostError):
    """The host answers, but it refuses the user's key or shows another key of its own."""


class JobFailed(HostError):
    """Another host would fail in the same way."""


class ProviderError(FleetError):
    """The call failed and may or may not have taken effect."""


class Refused(ProviderError):
    """The call certainly had no effect."""


class OfferGone(Refused):
    pass


class RateLimited(Refused):
    def __init__(self, message: str, retry_after: float) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Stillborn(ProviderError):
    """The create failed, but it left a rental that has to be released."""

    def __init__(self, message: str, id: str) -> None:
        super().__init__(message)
        self.id = id


def fail_on(problems: Mapping[str, str]) -> None:
    if problems:
        raise FleetError("\n".join(f"{subject}: {problem}" for subject, problem in problems.items()))
