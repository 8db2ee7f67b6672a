"""What `doctor` found."""

from collections.abc import Sequence

from fleet import units
from fleet.ops.doctor import HostFinding
from fleet.views.terminal import say


def _size(mib: int | None) -> str:
    return "unknown" if mib is None else units.gib(mib)


def show(hosts: Sequence[HostFinding]) -> None:
    for host in hosts:
        say(host.name, "bold")
        if host.examined:
            say(
                f"  {host.system}, {host.cores} cores, {_size(host.ram_mib)} RAM, {_size(host.disk_free_mib)} disk free"
            )
            for gpu in host.gpus:
                say(f"  {gpu.model}: {_size(gpu.vram_free_mib)} free of {_size(gpu.vram_total_mib)}")
            if not host.gpus:
                say("  no usable NVIDIA GPU")
        for problem in host.problems:
            say(f"  problem: {problem}", "red")
        if not host.problems:
            say("  no problem found", "green")
