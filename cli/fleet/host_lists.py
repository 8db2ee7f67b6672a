"""Reads lists of hosts: Ansible's inventories, tables, and lines that were pasted from a provider's console."""

import csv
import getopt
import ipaddress
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from pydantic import ValidationError

from fleet.errors import BadInput
from fleet.settings import MOST_HOSTS, Address, Login

_SSH_OPTIONS = "46AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:"
_COLUMNS = {
    "host": "host hosts hostname address addr ip ipaddress publicip server servers ssh sshcommand command",
    "user": "user username login sshuser",
    "port": "port sshport",
    "key": "key sshkey keyfile identityfile privatekey",
}
_COLUMN_OF = {word: column for column, words in _COLUMNS.items() for word in words.split()}
_LONGEST_LINE = 4096
ROUTE_ELSEWHERE = "put a jump host or a proxy in ~/.ssh/config, and list its alias"


def is_ssh_command(text: str) -> bool:
    return bool(re.match(r"(\$\s*)?ssh\s", text, re.IGNORECASE))


def login(where: str, folder: Path, user: object = None, port: object = None, key: object = None) -> Login:
    """Raises ValueError. A relative key is in `folder`."""
    try:
        address = Address(host=str(ipaddress.IPv6Address(where)))
    except ValueError:
        address = Address.parse(where)
    given = {name: str(value) for name, value in {"user": user, "port": port}.items() if value}
    for name, value in given.items():
        if (other := getattr(address, name)) and str(other) != value:
            raise ValueError(f"it has two {name}s, {other} and {value}")
    try:
        address = Address.model_validate(address.model_dump() | given)
    except ValidationError as error:
        raise ValueError(f"{error.errors()[0]['input']!r} is not a {error.errors()[0]['loc'][0]}") from error
    path = (folder / Path(str(key)).expanduser()).absolute() if key else None
    if path and not path.is_file():
        raise ValueError(f"there is no key file {path}")
    return Login(address=address, key=path)


def from_ssh_command(text: str, folder: Path) -> Login:
    """Forwarded ports, and the like, are left out. Raises ValueError."""
    try:
        flags, words = getopt.gnu_getopt(shlex.split(text.lstrip("$"), comments=True)[1:], _SSH_OPTIONS)
    except getopt.GetoptError as error:
        raise ValueError(f"ssh's {error}") from error
    pairs = [re.split(r"[=\s]+", value, maxsplit=1) if flag == "-o" else [flag, value] for flag, value in flags]
    given = {pair[0] if pair[0].startswith("-") else pair[0].lower(): pair[-1] for pair in reversed(pairs)}
    if given.keys() & {"-J", "-F", "proxyjump", "proxycommand", "hostname"}:
        raise ValueError(ROUTE_ELSEWHERE)
    if len(words) != 1:
        raise ValueError("expected one host after ssh, and no command")
    names = [("-l", "user"), ("-p", "port"), ("-i", "identityfile")]
    return login(words[0], folder, *(given.get(flag) or given.get(name) for flag, name in names))


def name_of(found: Login) -> str:
    """As it would be given to --host."""
    host, user, port = found.address.host, found.address.user, found.address.port
    return f"{user}@" * bool(user) + (f"[{host}]" if ":" in host else host) + f":{port}" * bool(port)


def from_lines(path: Path, text: str) -> dict[str, Login]:
    found: dict[str, Login] = {}
    lines = [(n, line.strip()) for n, line in enumerate(text.split("\n"), start=1)]
    lines = [
        (n, line) for n, line in lines if line.strip(',;"\t ') and not line.startswith(("#", ";", "---", "```", "sep="))
    ]
    for number, line in (pair for pair in lines if len(pair[1]) > _LONGEST_LINE):
        raise BadInput(f"{path}, line {number}: it has {len(line)} characters, and the limit is {_LONGEST_LINE}")
    has_title = bool(lines and re.fullmatch(r"[^@]*\w[ ]\w[^@]*|[^@]*[^:]:", lines[0][1]) and _is_prose(lines[0][1]))
    headers = [at for at, (_, line) in enumerate(lines[:5]) if _is_header(line, is_first=at == has_title)]
    header = max(headers, key=lambda at: len(_columns(lines[at][1])), default=None)
    rows = dict(enumerate(text.split("\n"), start=1))
    for number, line in lines[has_title if header is None else header + 1 :]:
        try:
            for one in _listed(line, path.parent) if header is None else _row(lines[header][1], rows[number], path):
                if found.setdefault(name_of(one), one) != one:
                    raise ValueError("it is listed twice, with different keys")
        except (ValueError, csv.Error) as error:
            raise BadInput(f"{path}, line {number}: {error}") from error
        if len(found) > MOST_HOSTS:
            break  # the caller refuses it
    return found


def _is_header(line: str, is_first: bool) -> bool:
    """One word alone may be an alias, such as `server`."""
    columns = _columns(line)
    is_plain = is_first and re.fullmatch(r"\W*(hosts?|hostname|address|ip)\W*", line, re.IGNORECASE)
    return "host" in columns and bool(is_plain or sum(map(bool, columns)) > 1 or (is_first and len(columns) > 1))


def _is_prose(line: str) -> bool:
    return not (is_ssh_command(line) or re.search(r"\w\.\w|\w[,;]\s*\w|^[-*] |\s#", line))


def _cells(line: str, header: str) -> list[str]:
    if delimiter := next((mark for mark in "\t;," if mark in header), None):
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    return [line.strip().strip('"')] if _column(header) else line.split()


def _column(heading: str) -> str | None:
    return _COLUMN_OF.get(re.sub(r"[\s_:\"-]", "", heading.lower()))


def _columns(header: str) -> list[str | None]:
    """Without a delimiter, every word must be a heading, or a title would pass for a header."""
    columns = [_column(cell) for cell in _cells(header, header)]
    return columns if re.search(r"[\t;,]", header) or all(columns) else []


def _row(header: str, line: str, path: Path) -> Iterator[Login]:
    columns, cells = _columns(header), _cells(line, header)
    if len(columns) == 1:
        yield from _listed(cells[0], path.parent)
        return
    if any(cells[len(columns) :]) or columns.count("host") > 1:
        raise ValueError("expected one column for the address, and a heading for each column")
    row: Mapping[str | None, str] = dict(zip(columns, cells, strict=False))
    if is_ssh_command(where := row.get("host", "")):
        yield from_ssh_command(where, path.parent)
    else:
        yield login(where, path.parent, row.get("user"), row.get("port"), row.get("key"))


def _listed(line: str, folder: Path) -> list[Login]:
    if is_ssh_command(line := re.sub(r"^[-*]\s+", "", line).strip("`")):
        return [from_ssh_command(line, folder)]
    words = [word.strip(" \t\"'") for word in re.split(r"[,;\t]", line.partition(" #")[0])]
    if any(word.isdecimal() for word in words):
        raise ValueError("a number alone is no host; write address:port, or put a header such as host,port,user above")
    return [login(word, folder) for word in words if word]
