"""Durations, sizes and prices as people type and read them. The parsers raise ValueError."""

import re

_NUMBER = r"(\d+(?:\.\d+)?|\.\d+)"
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_SPAN = re.compile(rf"{_NUMBER}\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*")


def parse_seconds(text: str) -> float:
    text = text.strip().lower()
    if not text or _SPAN.sub("", text):
        raise ValueError("expected a duration with its unit, such as 90m, 1h30m or 2d, or 'forever'")
    return sum(float(number) * _SECONDS[unit[0]] for number, unit in _SPAN.findall(text))


def parse_mib(text: str) -> int:
    """Cards are sold in binary gigabytes, so GB means GiB here."""
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([gm])(?:i?b)?)?", text.strip().lower())
    if not match or (not match[2] and float(match[1]) > 512):
        raise ValueError("expected a size with its unit, such as 24GB or 512MiB")
    return round(float(match[1]) * (1 if match[2] == "m" else 1024))


def parse_mib_a_second(text: str) -> int:
    """Links are sold in bits and files are counted in bytes, so only bytes that are spelled as such are taken."""
    if not (match := re.fullmatch(r"(\d{1,6})\s*(?:Mi?B|mi?b)(?:/s)?", text.strip())):
        raise ValueError("expected whole megabytes a second, such as 4MB, which is about 34 Mbit/s")
    return int(match[1])


def parse_usd(text: str) -> float:
    match = re.fullmatch(rf"\$?\s*{_NUMBER}\s*(?:usd)?\s*(?:/\s*h(?:ou)?r?)?", text.strip().lower())
    if not match:
        raise ValueError("expected dollars with a decimal point, such as 0.50 or $12")
    return float(match[1])


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{max(0, seconds):.0f}s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return (f"{hours}h" if hours else "") + (f"{minutes}m" if minutes else "")


def gib(mib: float) -> str:
    return f"{mib / 1024:.1f} GiB"


def usd(amount: float) -> str:
    return f"${amount:.2f}" if amount == 0 or amount >= 0.1 else f"${amount:.4f}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def usd_if_known(amount: float | None) -> str | None:
    return None if amount is None else usd(amount)


def percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.0%}"


def model(name: str) -> str:
    """Short enough for a table."""
    return name.rpartition("/")[2].removesuffix("-Instruct")
