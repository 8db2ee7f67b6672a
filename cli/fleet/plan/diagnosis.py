"""What is wrong with a host or a node, and what to do about it."""

import re
from collections.abc import Iterator, Sequence

from fleet import units
from fleet.model import Facts, Host, Node, Observation
from fleet.readings import Checkup, Vitals

FULL_DISK_MIB = 16
LOW_DISK_MIB = 2048
HOT_CELSIUS = 88
"""Most cards slow themselves down from about here."""

_REMEDIES = {
    r"nvidia-smi hangs|GPU is lost|device handle|fallen off": "a card may have fallen off the bus, so reboot the host",
    r"version mismatch": "the driver's libraries were upgraded under the running driver, so reboot the host",
    r"NVML: Unknown Error": "the container has lost its card, as after `systemctl daemon-reload`, so restart it",
    r"communicate with the NVIDIA driver": "the driver is not loaded, so reboot the host or install it again",
    r"could not select device driver": "install the NVIDIA container toolkit, or use --runtime process",
    r"no kernel image": "this torch is too old for the card, so leave out --image or build it with --torch cu13",
    r"driver.* too old|driver version is insufficient": "upgrade the driver, or build --image with --torch cu128",
    r"OutOfMemoryError|out of memory": "stop what else uses the card, or use --reserve-vram or a smaller --model",
    r"No space left on device": "free some disk",
}


def with_remedy(error: str) -> str:
    remedy = next((remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, error)), None)
    return f"{error}; {remedy}" if remedy and remedy not in error else error


def disk_fault(free_mib: int | None, which: str = "its disk") -> str | None:
    if free_mib is None or free_mib >= LOW_DISK_MIB:
        return None
    state = "is full" if free_mib < FULL_DISK_MIB else f"has only {units.gib(free_mib)} free"
    return f"{which} {state}, and checkpoints need room; free some"


def vital_faults(vitals: Vitals | None, uses_cards: bool) -> dict[str, str]:
    """By kind."""
    if vitals is None:
        return {}
    faults = {"disk": disk_fault(vitals.disk_free_mib)}
    if uses_cards:
        faults["gpu"] = vitals.gpu_error and with_remedy(vitals.gpu_error)
        if hot := [gpu for gpu in vitals.gpus if (gpu.celsius or 0) >= HOT_CELSIUS]:
            faults["heat"] = f"GPU {hot[0].index} is at {hot[0].celsius:.0f} °C, where it slows down; check its cooling"
    return {kind: fault for kind, fault in faults.items() if fault}


def uses_cards(nodes: Sequence[Node]) -> bool:
    return any(node.placement and node.placement.slot.card for node in nodes)


def isolation(swarm_port: int | None) -> str:
    """Why a node that trains beside others may hear none of them."""
    if swarm_port is None:
        return "its swarm daemon does not start; see `fleet logs`"
    return "it hears no peer; the watcher must be running, and its log says if a host refuses the bridge"


def node_fault(host: Host, node: Node, seen: Observation, possible_peers: int) -> str | None:
    status, state = seen.of(node), seen.state(host, node)
    if state == "no-signal":
        return f"{node.name} is no-signal: its rollouts all score alike; choose another --task or --model"
    if state in ("stalled", "failed", "down"):
        return f"{node.name} is {state}: {(status and status.error) or f'see `fleet logs {node.name}`'}"
    if status and state == "training" and possible_peers and not status.peers:
        return f"{node.name} is isolated: {isolation(status.swarm_port)}"
    return None


def checkup_faults(facts: Facts, checkup: Checkup, nodes_by_folder: dict[str, Node]) -> Iterator[str]:
    if checkup.apt_is_locked:
        yield "another program, such as unattended-upgrades, holds apt's lock; let it finish before `fleet up`"
    if fault := disk_fault(checkup.docker_free_mib, "the disk of Docker's data"):
        yield f"{fault} with `docker system prune`"
    if facts.cards and facts.docker in ("direct", "sudo") and not facts.has_toolkit:
        yield "Docker has no NVIDIA container toolkit; `fleet up` installs it if it can, or use --runtime process"
    for node in filter(None, map(nodes_by_folder.get, checkup.blind_containers)):
        what = f"the container of {node.name} has lost its card, as after `systemctl daemon-reload`"
        yield f"{what}; run `fleet restart {node.name}`"
