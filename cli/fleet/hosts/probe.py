"""Looking at a host: each question is one script and a pure parser."""

import contextlib
import csv
import math
import re
from collections.abc import Mapping
from pathlib import Path

from fleet.errors import HostError
from fleet.hosts.link import Link, at
from fleet.model import Card, Facts
from fleet_node.contract import files
from fleet_node.contract.status import NodeStatus

_MAX_STATUS_BYTES = 16 * 1024


def read_facts(link: Link, is_local: bool) -> Facts:
    script = Path(__file__).with_name("probe.sh").read_text()
    return parse_facts(link.run(f"is_local={'yes' if is_local else 'no'}\n{script}", seconds=90))


def parse_facts(output: str) -> Facts:
    head, has_smi, table = output.partition("\nnvidia-smi:\n")
    pairs = [line.partition("=")[::2] for line in head.splitlines()]
    values = dict(pairs)
    cards, driver_major = parse_cards(table)
    silence = "it did not answer within 20 s; a card may have fallen off the bus, so reboot"
    try:
        ram_limits = [int(text) for text in (values["ram_bytes"], values["ram_limit"]) if text.isdecimal()]
        free_kib = re.findall(r"(\d+)\s+\d+%", values["disk"])[0]
        return Facts.model_validate(
            values
            | {
                "cores": min(int(values["cores"]), _cores_allowed(values["cpu_quota"])),
                "ram_mib": min(ram_limits) // 2**20,
                "disk_free_mib": int(free_kib) // 1024,
                "present": [value for name, value in pairs if name == "present"],
                "cards": cards,
                "driver_major": driver_major,
                "gpu_error": f"nvidia-smi: {table.strip()[:300] or silence}" if has_smi and not cards else None,
            }
        )
    except (LookupError, ValueError) as error:
        raise HostError("its answer to the probe cannot be read; it needs a POSIX shell and coreutils") from error


def _cores_allowed(cgroup_quota: str) -> float:
    match = re.match(r"(\d+) ([1-9]\d*)", cgroup_quota)
    return math.ceil(int(match[1]) / int(match[2])) if match else math.inf


def _number(text: str | None) -> float | None:
    """A missing value has three spellings, and none of them is zero."""
    match = re.match(r"\d{1,9}(\.\d+)?", text or "")
    return float(match[0]) if match else None


def parse_cards(table: str) -> tuple[list[Card], int | None]:
    """The cards and the driver's major version, from nvidia-smi's CSV with any columns. Warnings are passed over."""
    rows = [row for line in table.splitlines()[:200] for row in csv.reader([line[:20_000]], skipinitialspace=True)]
    header = next((row for row in rows if "uuid" in row), [])
    cards, driver = [], None
    for row in (row for row in rows if row is not header and len(row) == len(header)):
        value = dict(zip((name.split(" [")[0] for name in header), row, strict=True))
        total, free = _number(value.get("memory.total")), _number(value.get("memory.free"))
        if re.fullmatch(r"GPU-[\w-]{1,64}", value.get("uuid", ""), re.ASCII):
            card = Card(
                uuid=value["uuid"],
                index=int(_number(value.get("index")) or 0),
                model=value.get("name", "")[:100],
                total_mib=None if total is None else int(total),
                free_mib=None if free is None else int(free),
                capability=_number(value.get("compute_cap")),
                mig=value.get("mig.mode.current") == "Enabled",
            )
            cards.append(card)
            driver = _number(value.get("driver_version"))
    return cards, None if driver is None else int(driver)


def read_statuses(link: Link, folders: Mapping[str, str], seconds: float) -> tuple[float, dict[str, NodeStatus]]:
    """The host's clock, and the status of each named node that has written one."""
    paths = " ".join(at(f"{folder}/{files.STATUS}") for folder in folders.values())
    script = f'date +%s; for path in {paths}; do head -c {_MAX_STATUS_BYTES} "$path" 2>/dev/null || :; echo; done'
    clock, *lines = link.run(script, seconds).split("\n")
    if not re.fullmatch(r"[0-9]{1,12}", clock):
        raise HostError("its clock cannot be read")
    statuses = {}
    for name, line in zip(folders, lines, strict=False):
        with contextlib.suppress(ValueError):
            statuses[name] = NodeStatus.model_validate_json(line)
    return float(clock), statuses
