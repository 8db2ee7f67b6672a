"""What a host's cards, driver and system allow: the torch build, the runtime, and what stands in the way."""

import re
from collections.abc import Sequence

from fleet import units
from fleet.errors import HostError
from fleet.model import Card, Facts, Host, RuntimeName, Software
from fleet.settings import Settings

# Newest first: (lock, oldest driver, oldest compute capability). Any driver of a CUDA major version runs its builds.
_BUILDS = (("cu13", 580, 7.5), ("cu128", 525, 7.0))
ALL_BUILDS = [lock for lock, _, _ in _BUILDS]
_UPGRADE = "upgrade it yourself, because fleet never changes a driver"
PACKAGES_MIB, _RUNNER_MIB = 10 * 1024, 300
_FIRST_DRIVER_OF_CUDA = {12: 525, 13: 580}
_CAPABILITY_BY_NAME = (
    (r"GTX ?([79]\d\d|10\d\d)|\b[KMP]\d{1,4}\b|\bP10\d-|CMP ?100|TITAN X", 6.1),
    (r"V100|TITAN V", 7.0),
    (r"GTX ?16\d\d|RTX ?20[678]0|\bT\d{1,4}\b|TITAN RTX|QUADRO RTX|CMP ?[345]0HX", 7.5),
)


def capability_by_name(model: str) -> float:
    """Offers do not state it. A name that is not known to be older counts as Ampere until the probe has seen it."""
    return next((value for pattern, value in _CAPABILITY_BY_NAME if re.search(pattern, model.upper())), 8.0)


def driver_of_cuda(major: int) -> int:
    return _FIRST_DRIVER_OF_CUDA.get(min(major, max(_FIRST_DRIVER_OF_CUDA)), 0)


def torch_builds(driver_major: int | None, cards: Sequence[Card]) -> list[str]:
    """Those that can run all these cards, best first."""
    oldest = min((card.capability or 0 for card in cards), default=0)
    return [lock for lock, driver, least in _BUILDS if (driver_major or 0) >= driver and oldest >= least]


def card_fault(card: Card, driver_major: int | None) -> str | None:
    name = f"GPU {card.index} ({card.model})"
    _, driver, capability = _BUILDS[-1]
    if card.mig:
        return f"{name} is split by MIG, which fleet cannot size for; turn MIG off"
    if card.free_mib is None:
        return f"{name} does not report its memory, so no node can be sized for it; use another, or --device cpu"
    if card.capability is not None and card.capability < capability:
        return f"{name} has compute capability {card.capability}, and torch needs {capability} or later; use another"
    if (driver_major or 0) < driver or card.capability is None:  # only old drivers do not state it
        return f"{name} is on driver {driver_major}, and torch needs {driver} or later; {_UPGRADE}"
    return None


def is_asked_for(model: str, vram_mib: int, settings: Settings) -> bool:
    """Whether --gpu and --min-vram allow a card. One sold as 24 GB may show as little as 22.5 GiB."""

    def words(text: str) -> str:
        return " " + " ".join(re.findall(r"[a-z]+|\d+", text.lower())) + " "

    return vram_mib >= 0.93 * settings.min_vram and (not settings.gpu or words(settings.gpu) in words(model))


def choose_runtime(host: Host, facts: Facts, settings: Settings, on_gpu: bool) -> RuntimeName:
    if host.provider != "ssh" or settings.runtime == "process":
        return "process"
    obstacle = _docker_obstacle(facts, on_gpu)
    needs_docker = settings.runtime == "docker" or bool(settings.workload_image)
    if needs_docker and obstacle:
        raise HostError(f"{obstacle}; or use --runtime process")
    engine_is_welcome = facts.docker in ("direct", "sudo") or (facts.docker == "missing" and not facts.in_container)
    return "docker" if needs_docker or (engine_is_welcome and not obstacle) else "process"


def _docker_obstacle(facts: Facts, on_gpu: bool) -> str | None:
    needs_toolkit = on_gpu and not facts.has_toolkit
    if facts.docker == "denied":
        return "this user may not use Docker; add it to the docker group"
    if facts.docker == "rootless":
        return "its Docker is rootless, so containers cannot share the host's loopback"
    if (facts.docker == "missing" or needs_toolkit) and not (facts.can_be_root and facts.has_apt):
        return "installing Docker or the NVIDIA toolkit needs apt, and root or passwordless sudo; install them yourself"
    if facts.docker == "stopped" and not facts.can_be_root:
        return "Docker is not running; start it"
    if needs_toolkit and facts.containers:
        running = units.count(facts.containers, "running container")
        return f"the NVIDIA toolkit needs a restart of Docker, which would stop {running}; install it yourself"
    return None


def system_changes(facts: Facts, software: Software, has_packages: bool) -> dict[str, str]:
    """What must be done as root, in order and by the name of its role. Raises if the host cannot be prepared."""
    changes = {}
    if software.runtime == "docker":
        if facts.docker in ("missing", "stopped"):
            changes["docker"] = "install and start Docker" if facts.docker == "missing" else "start Docker"
        if software.on_gpu and not facts.has_toolkit:
            changes["nvidia_toolkit"] = "add NVIDIA's apt source, install its container toolkit and restart Docker"
        if changes:
            changes = {"python": "install python3, python3-apt and ca-certificates where missing"} | changes
        return changes
    if not has_packages:
        if facts.disk_free_mib < (mib := PACKAGES_MIB if software.build in ALL_BUILDS else _RUNNER_MIB):
            free, needed = units.gib(facts.disk_free_mib), units.gib(mib)
            raise HostError(f"{facts.root} has {free} free, and the packages need {needed}; free some disk")
        if not facts.has_python:
            changes["python"] = python_change(facts)
    if missing := ", ".join(name for name in software.apt if name not in facts.packages):
        if not (facts.can_be_root and facts.has_apt):
            raise HostError(f"the workload needs {missing}, and fleet has no apt and root to install that; install it")
        changes["packages"] = f"install {missing}"
    return changes


def python_change(facts: Facts) -> str:
    if not (facts.can_be_root and facts.has_apt):
        raise HostError("it has no python3 with venv, and fleet has no apt and root to install one; install it")
    return "install python3, python3-venv and ca-certificates"
