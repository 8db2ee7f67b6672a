"""Text from a host, a peer or a provider, made safe to show."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(value: object) -> str:
    return _CONTROL.sub("\ufffd", str(value).replace("\r\n", "\n"))
