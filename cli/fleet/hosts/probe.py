"""Looking at a host: each question is one script and a pure parser."""

import contextlib
import math
import re
import time
from collections.abc import Mapping
from pathlib import Path

from fleet.errors import HostError
from fleet.hosts import nvidia_smi
from fleet.hosts.link import Link, at
from fleet.model import Facts
from fleet.readings import Checkup, Vitals
from fleet_node.contract import files
from fleet_node.contract.status import NodeStatus

_QUESTIONS = Path(__file__).with_name("questions")
_MAX_STATUS_BYTES = 16 * 1024


class _Reply:
    def __init__(self, output: str) -> None:
        head, has_smi, table = output.partition("\nnvidia-smi:\n")
        self.pairs = [line.partition("=")[::2] for line in head.splitlines()]
        self.values = dict(self.pairs)
        self.smi = nvidia_smi.Answer(table)
        self.gpu_error = self.smi.error if has_smi else None

    def every(self, name: str) -> list[str]:
        return [value for its_name, value in self.pairs if its_name == name]

    def number(self, name: str) -> float | None:
        match = re.match(r"[0-9]{1,18}(\.[0-9]+)?", self.values.get(name, ""))
        return float(match[0]) if match else None

    def mib(self, name: str, units_a_mib: int) -> int | None:
        return None if (number := self.number(name)) is None else int(number // units_a_mib)

    def disk_mib(self, name: str) -> tuple[int, int] | tuple[None, None]:
        """In all and free, from a line of `df -Pk`."""
        match = re.search(r"\s(\d{1,15})\s+\d{1,15}\s+(\d{1,15})\s+\d{1,3}%", self.values.get(name, "")[:2000])
        return (int(match[1]) // 1024, int(match[2]) // 1024) if match else (None, None)


def _ask(link: Link, question: str, variable: str) -> str:
    scripts = [(_QUESTIONS / f"{name}.sh").read_text() for name in ("common", question)]
    return link.run("\n".join([variable, *scripts]), seconds=90)


def read_facts(link: Link, is_local: bool) -> Facts:
    return parse_facts(_ask(link, "facts", f"is_local={'yes' if is_local else 'no'}"))


def parse_facts(output: str) -> Facts:
    values = (reply := _Reply(output)).values
    try:
        ram_limits = [int(text) for text in (values["ram_bytes"], values["ram_limit"]) if text.isdecimal()]
        return Facts.model_validate(
            values
            | {
                "cores": min(int(values["cores"]), _cores_allowed(values["cpu_quota"])),
                "ram_mib": min(ram_limits) // 2**20,
                "disk_free_mib": reply.disk_mib("disk")[1],
                "packages": values.get("packages", "").split(),
                "present": reply.every("present"),
                "cards": reply.smi.cards,
                "driver_major": reply.smi.driver_major,
                "gpu_error": reply.gpu_error,
            }
        )
    except (LookupError, ValueError) as error:
        raise HostError("its answer to the probe cannot be read; it needs a POSIX shell and coreutils") from error


def _cores_allowed(cgroup_quota: str) -> float:
    match = re.match(r"(\d+) ([1-9]\d*)", cgroup_quota)
    return math.ceil(int(match[1]) / int(match[2])) if match else math.inf


def read_vitals(link: Link, host: str, before: Vitals | None) -> Vitals:
    may_hang = before and before.gpu_error == nvidia_smi.HANGS
    reply = _Reply(_ask(link, "vitals", f"may_hang={'yes' if may_hang else 'no'}"))
    (disk, disk_free), load, cores = reply.disk_mib("disk"), reply.number("load"), reply.number("cores")
    return Vitals(
        name=host,
        at=time.time(),
        gpus=tuple(reply.smi.gpus),
        gpu_error=reply.gpu_error,
        disk_mib=disk,
        disk_free_mib=disk_free,
        ram_mib=reply.mib("ram_bytes", 2**20),
        ram_free_mib=reply.mib("ram_free_kib", 2**10),
        load_ratio=round(load / cores, 3) if load is not None and cores and cores >= 1 else None,
    )


def read_checkup(link: Link, facts: Facts) -> Checkup:
    docker = {"direct": "docker", "sudo": "sudo -n docker"}.get(facts.docker, "")
    reply = _Reply(_ask(link, "checkup", f"docker='{docker}'"))
    return Checkup(
        apt_is_locked="apt_is_locked" in reply.values,
        docker_free_mib=reply.disk_mib("docker_disk")[1],
        blind_containers=tuple(reply.every("blind")),
    )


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
