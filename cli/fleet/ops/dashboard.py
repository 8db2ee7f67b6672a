"""Prometheus and Grafana for every fleet on this machine, or their files for a user who runs both already."""

import contextlib
import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from fleet import assets
from fleet.environment import environment_without_secrets
from fleet.errors import BadInput, FleetError
from fleet.ops import files, watcher
from fleet.store.fleets import Store, every_store
from fleet.store.paths import state_folder
from fleet_node.contract.value import Value

START_SECONDS = 120
_PORTS = {"FLEET_GRAFANA_PORT": 9468, "FLEET_PROMETHEUS_PORT": 9469}


class Stack(Value):
    grafana_url: str
    prometheus_url: str


def _folder() -> Path:
    return state_folder() / "monitoring"


def _share(name: str, data: bytes) -> None:
    """The containers read it as other users. The state folder keeps everyone else out."""
    (path := _folder() / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    path.chmod(0o644)
    for folder in Path(name).parents:
        (_folder() / folder).chmod(0o755)


def announce(store: Store, port: int) -> None:
    """Prometheus follows these files, so it finds a fleet that comes up later."""
    _share(f"targets/{store.name}.json", json.dumps([{"targets": [f"127.0.0.1:{port}"]}]).encode())


def withdraw(store: Store) -> None:
    (_folder() / f"targets/{store.name}.json").unlink(missing_ok=True)


def _scraping(**where: Any) -> bytes:
    config = yaml.safe_load(assets.monitoring_files()["prometheus.yml"])
    config["scrape_configs"] = [{"job_name": "fleet", **where}]
    return yaml.safe_dump(config, sort_keys=False).encode()


def export(folder: Path) -> list[Path]:
    shipped = assets.monitoring_files()
    chosen = {name: data for name, data in shipped.items() if name.startswith(("dashboards/", "rules", "prometheus"))}
    if ports := sorted({running.metrics_port for store in every_store() if (running := watcher.find(store))}):
        chosen["prometheus.yml"] = _scraping(static_configs=[{"targets": [f"127.0.0.1:{port}" for port in ports]}])
    return files.write_all({folder / name: data for name, data in chosen.items()})


def _ports() -> dict[str, str]:
    ports = {name: os.environ.get(name, "").strip() or str(port) for name, port in _PORTS.items()}
    for name, port in ports.items():
        if not (port.isascii() and port.isdecimal() and 0 < int(port[:6]) < 65536):
            raise BadInput(f"{name} {port!r} is not a port")
    return ports


def _compose(*words: str) -> str:
    def run(*command: str) -> subprocess.CompletedProcess[str]:
        environment = environment_without_secrets() | _ports()
        return subprocess.run(command, cwd=_folder(), env=environment, capture_output=True, text=True, check=False)

    for program in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(program[0]) and not run(*program, "version").returncode:
            if (done := run(*program, "--project-name", "swarm-fleet", "--file", "compose.yml", *words)).returncode:
                raise FleetError(f"Docker Compose failed: {done.stderr.strip()[-600:]}")
            return done.stdout
    raise FleetError("Docker Compose is not installed; install it, or use `fleet report` or `dashboard --export DIR`")


def _lay_out() -> None:
    scraping = _scraping(file_sd_configs=[{"files": ["targets/*.json"], "refresh_interval": "15s"}])
    for name, data in (assets.monitoring_files() | {"prometheus.yml": scraping, "targets/.keep": b""}).items():
        _share(name, data)


def start(say: Callable[[str], None]) -> Stack:
    import httpx

    grafana, prometheus = (f"http://127.0.0.1:{port}" for port in _ports().values())
    _lay_out()
    say("starting Prometheus and Grafana, whose images are pulled the first time")
    _compose("up", "--detach", "--force-recreate")
    waiting = {"prometheus": f"{prometheus}/-/ready", "grafana": f"{grafana}/api/dashboards/uid/fleet-overview"}
    deadline = time.monotonic() + START_SECONDS
    for name, url in waiting.items():
        say(f"waiting for {name}")
        while True:
            with contextlib.suppress(httpx.HTTPError):
                if httpx.get(url, trust_env=False).is_success:
                    break
            if time.monotonic() > deadline:
                log = _compose("logs", "--no-color", "--tail", "3", name).strip()[-600:]
                remedy = f"FLEET_{name.upper()}_PORT moves it; Docker Desktop needs host networking turned on"
                raise FleetError(f"{name} does not answer at {url} ({remedy}); its log ends: {log}")
            time.sleep(0.5)
    return Stack(grafana_url=f"{grafana}/d/fleet-overview", prometheus_url=prometheus)


def stop() -> None:
    """The history stays in Docker's volumes."""
    _lay_out()
    _compose("down")
