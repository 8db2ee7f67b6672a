"""The `workload` block of fleet.yaml: a program of the user's own."""

import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from fleet import units
from fleet_node.contract.program import Program
from fleet_node.contract.status import MOST_NUMBERS, NUMBER_NAME
from fleet_node.contract.value import Port

IMAGE = r"^[A-Za-z0-9][A-Za-z0-9._:/@-]{0,511}$"
MOST_COPIES = 16


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _words(value: Any) -> Any:
    items = _listed(value)
    return [word for item in items for word in re.findall(r"[^\s,]+", str(item))] if isinstance(items, list) else items


def _pairs(value: Any) -> Any:
    """A list of one pair each is a mapping too, and so is a list of NAME=value."""
    if not isinstance(items := _listed(value), list):
        return items
    pairs = [item.items() if isinstance(item, dict) else [str(item).split("=", 1)] for item in items]
    if any(len(pair) != 2 for some in pairs for pair in some):
        raise ValueError("expected lines of the form 'name: value'")
    return {name: text for some in pairs for name, text in some}


def _uploads(value: Any) -> Any:
    """From the path here to the path in the working folder."""
    items = [items] if isinstance(items := _listed(value), dict) else items
    pairs = [pair for item in items for pair in (item.items() if isinstance(item, dict) else [(item, None)])]
    found = {}
    for here, there in pairs:
        if not isinstance(here, str) or not isinstance(there, str | None):
            raise ValueError("expected paths, or lines of the form 'here: there'")
        path, is_inside = Path(here).expanduser(), not here.startswith(("/", "~")) and ".." not in Path(here).parts
        there = there or (here if is_inside else path.resolve().name)
        if there.startswith(("/", "~")) or ".." in PurePosixPath(there).parts:
            raise ValueError(f"{there} is outside the working folder; move it from there in a setup command")
        is_into = there.endswith("/") and path.is_file()
        found[str(path.absolute())] = str(PurePosixPath(there, path.name if is_into else ""))
    return found


def _pattern(text: str) -> str:
    try:
        if re.search(text, ""):
            raise ValueError("it matches every line")
    except re.error as error:
        raise ValueError(
            f"not a regular expression ({error}); put \\ before a bracket that stands for itself"
        ) from error
    return text


def _with_a_group(text: str) -> str:
    if not re.compile(text).groups:
        raise ValueError(r"put brackets round the number, as in 'round (\d+)'")
    return text


def _path(text: str) -> str:
    parts = PurePosixPath(text).parts
    if not parts or ".." in parts or re.match(r"~[^/]|//", text):
        raise ValueError("expected a path in the working folder, or one that begins with / or ~/, without '..'")
    if parts[0] in ("/", "~") and not "".join(parts[1 + (parts[0] == "/") :]).strip("*.?"):
        raise ValueError("that is the whole of a folder which is not the program's own; name what is in it")
    return str(PurePosixPath(text))


def _text(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError("expected some text")
    return text


_Text = Annotated[str, Field(max_length=64 * 1024), AfterValidator(_text)]
_Pattern = Annotated[str, AfterValidator(_pattern)]
_Path = Annotated[str, AfterValidator(_path)]
_Value = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=64 * 1024)]
_Size = Annotated[int, BeforeValidator(lambda v: units.parse_mib(v) if isinstance(v, str) else v), Field(ge=1)]
_Seconds = Annotated[float, BeforeValidator(lambda v: units.parse_seconds(v) if isinstance(v, str) else v), Field(ge=1)]
_List, _Mapping = BeforeValidator(_listed), BeforeValidator(_pairs)


class Workload(Program):
    model_config = ConfigDict(extra="forbid")

    run: _Text
    setup: Annotated[tuple[_Text, ...], _List] = ()
    env: Annotated[dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], _Value], _Mapping] = {}
    answers: Annotated[dict[_Text, Annotated[str, Field(max_length=1000)]], _Mapping] = {}
    restart_on: Annotated[tuple[_Pattern, ...], _List] = ()
    progress: _Pattern | None = None
    stall_after: _Seconds = 600
    clear: Annotated[tuple[_Path, ...], _List] = ()
    keep: Annotated[tuple[_Path, ...], _List] = ()
    identity: _Path | None = None
    numbers: Annotated[
        dict[Annotated[str, Field(pattern=NUMBER_NAME)], Annotated[_Pattern, AfterValidator(_with_a_group)]],
        _Mapping,
        Field(max_length=MOST_NUMBERS),
    ] = {}
    image: Annotated[str, Field(pattern=IMAGE)] | None = None
    apt: Annotated[
        tuple[Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9+.-]*[a-z0-9+]$")], ...], BeforeValidator(_words)
    ] = ()
    files: Annotated[dict[str, str], BeforeValidator(_uploads)] = {}
    vram: _Size | None = None
    disk: _Size = 20 * 1024
    copies: int | None = Field(default=None, ge=1, le=MOST_COPIES)
    ports: Annotated[tuple[Port, ...], BeforeValidator(_words), Field(max_length=16)] = ()

    @property
    def program(self) -> Program:
        return Program(**self.model_dump(include=set(Program.model_fields)))

    @property
    def stall_seconds(self) -> float | None:
        return self.stall_after if self.progress else None

    @property
    def outside_paths(self) -> list[str]:
        """Copies on one host would share these."""
        return [path for path in (*self.keep, self.identity or "") if path.startswith(("/", "~"))]

    def ports_of(self, index: int) -> tuple[int, ...]:
        """Copies share their host's ports, so each later one has the next numbers that are free."""
        shifted = (tuple(port + shift for port in self.ports) for shift in range(65536))
        taken: set[int] = set()
        for _ in range(index + 1):
            taken.update(ports := next(some for some in shifted if taken.isdisjoint(some)))
        return tuple(port for port in ports if port < 65536)
