"""Keeps a node's status and metrics files current, from before torch is loaded until the process ends."""

import logging
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
from prometheus_client import CollectorRegistry, generate_latest

from fleet_node.contract import files
from fleet_node.contract.metrics import NodeCollector
from fleet_node.contract.program import CopySpec
from fleet_node.contract.spec import NodeSpec
from fleet_node.contract.status import HEARTBEAT_SECONDS, NodeStatus, ProgramStatus

log = logging.getLogger(__name__)


def _last_status(folder: Path) -> NodeStatus | None:
    try:
        return NodeStatus.model_validate_json((folder / files.STATUS).read_bytes())
    except (FileNotFoundError, ValueError):
        return None


class Reporter:
    def __init__(self, folder: Path, spec: NodeSpec | CopySpec) -> None:
        now = time.time()
        self.status = NodeStatus(generation=spec.generation, pid=os.getpid(), starts=1, started_at=now, written_at=now)
        if last := _last_status(folder):
            self.status = self.status.but(starts=last.starts + 1, progress=last.progress, swarm_port=last.swarm_port)
        if isinstance(spec, CopySpec):
            advances = last.program.advances if last and last.program else 0
            self.status = self.status.but(program=ProgramStatus(advances=advances))
        self.gauges: Callable[[], dict[str, Any]] = dict
        """Fields to read afresh for each report."""
        self._folder = folder
        self._lock = threading.Lock()
        self._registry = CollectorRegistry()
        self._registry.register(NodeCollector(lambda: [({"node": spec.name}, self.status)]))
        self.report()
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()

    def note(self, **changes: Any) -> None:
        """Change the status; the next heartbeat writes it."""
        with self._lock:
            self.status = self.status.but(**changes)

    def report(self, **changes: Any) -> None:
        self.note(written_at=time.time(), resident_bytes=psutil.Process().memory_info().rss, **self.gauges(), **changes)
        with self._lock:
            try:
                status = self.status.model_dump_json().encode()
                files.write_atomically(self._folder / files.STATUS, status, durable=False)
                files.write_atomically(self._folder / files.METRICS, generate_latest(self._registry), durable=False)
            except OSError as error:
                log.warning("cannot write the status: %s", error)

    def _beat(self) -> None:
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            self.report()
