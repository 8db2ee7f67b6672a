"""The hosts that `--inventory` and `--host` name, with how to log in to each."""

import json
import math
import re
from pathlib import Path

from fleet import config, host_lists
from fleet.errors import BadInput
from fleet.settings import MOST_HOSTS, Address, Login, Settings
from fleet.text_files import read_text

_YAML = re.compile(r"^ +(hosts|children): *(#.*)?$|^all: *$", re.MULTILINE)
_INI = re.compile(r"^ *\[(?![0-9a-f:]*::)[\w:.-]+\] *([#;].*)?$|\sansible_\w+=|\w\[\w+:\w+\]", re.MULTILINE)


def among(options: config.Options, stored: Settings) -> config.Options:
    """The hosts of --inventory and --host together take the place of the stored ones."""
    hosts, listed = options.get("host"), options.get("inventory")
    words, logins = hosts.words if hosts and not hosts.is_reset else [], dict[str, Login]()
    for place, word in enumerate(words):
        if hosts and host_lists.is_ssh_command(word):
            try:
                words[place] = host_lists.name_of(found := host_lists.from_ssh_command(word, Path.cwd()))
            except ValueError as error:
                raise BadInput(f"{hosts.origin} {word!r}: {error}") from error
            logins[words[place]] = found
    if listed and not listed.is_reset:
        for path in (Path(word).expanduser() for word in listed.words):
            logins |= read(path)
    if not (given := hosts or (listed if logins else None)):
        return options
    named = {name.strip() for word in words for name in word.split(",")}
    kept = {name: one for name, one in stored.logins.items() if name in named} | logins
    changes: dict[str, object] = {"logins": kept}
    changes |= {"host": [*words, *logins]} if logins else {}
    return options | {key: config.Option(value, given.origin) for key, value in changes.items()}


def read(path: Path) -> dict[str, Login]:
    text = read_text(path)
    kind = "yaml" if _YAML.search(text) else "ini" if _INI.search(text) else None
    if not (found := _as_ansible_reads(path, text, kind) if kind else host_lists.from_lines(path, text)):
        raise BadInput(f"{path} lists no host")
    if len(found) > MOST_HOSTS:
        raise BadInput(f"{path} lists more than the limit of {MOST_HOSTS} hosts")
    return found


def _as_ansible_reads(path: Path, text: str, kind: str) -> dict[str, Login]:
    from fleet.hosts.ansible import read_inventory

    ranges = (re.findall(r"\[(\d{1,99}):(\d{1,99})", line) for line in text.split("\n"))
    if sum(math.prod(abs(int(end) - int(start)) + 1 for start, end in some) for some in ranges) > 16 * MOST_HOSTS:
        raise BadInput(f"{path} lists more than the limit of {MOST_HOSTS} hosts")
    listing, found = json.loads(read_inventory(path, text, kind)), {}
    variables = listing.pop("_meta")["hostvars"]
    for name in dict.fromkeys(name for group in listing.values() for name in group.get("hosts", ())):
        its = {re.sub(r"^ansible_(ssh_)?", "", k): v for k, v in variables.get(name, {}).items() if k[:8] == "ansible_"}
        try:
            if re.search(r"proxy|-J|-F", " ".join(str(v) for k, v in its.items() if k.endswith("args")), re.IGNORECASE):
                raise ValueError(host_lists.ROUTE_ELSEWHERE)
            if its.get("connection") == "local":
                raise ValueError("this machine joins with --provider local")
            details = (its.get(key) for key in ("user", "port", "private_key_file"))
            one = host_lists.login(str(its.get("host", name)), path.parent, *details)
            found[name if "host" in its and Address.parse(name) else host_lists.name_of(one)] = one
        except ValueError as error:
            line = text.count("\n", 0, max(0, text.find(name))) + 1
            raise BadInput(f"{path}{f', line {line}' * (name in text)}: {name}: {error}") from error
    return found
