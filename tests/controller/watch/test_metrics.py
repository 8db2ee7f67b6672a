import runpy
import subprocess
import time
from pathlib import Path

import httpx
import pytest

from fleet import assets
from fleet.model import Host, Observation
from fleet.ops import dashboard
from fleet.readings import Gpu, Vitals
from fleet.store.fleets import Store
from fleet.store.paths import state_folder
from fleet.watch import metrics
from fleet_node.contract.status import Progress
from tests import builders
from tests.rig.monitors import prometheus
from tests.rig.tools import debian_program, until

MONITORING = assets.ROOT / "monitoring"
MODEL = 'A "card"} 1\n\\'


@pytest.fixture
def port(monkeypatch):
    (store := Store("default")).create()
    progress = Progress(step=7, updates=6, last_update_step=7, reward=0.5, loss=0.1, accuracy=0.25)
    alive = builders.status(loaded_at=1, last_step_at=999, progress=progress, groups_refused={"forged": 2})
    gpu, later = Gpu(uuid="GPU-0", index=0, model=MODEL, celsius=60, used_mib=1), time.time() + 3600
    for number, seen in enumerate([{"host_clock": 1000, "nodes": {"node-0": alive}}, {"error": "gone"}]):
        store.hosts.put(Host(name=f"host-{number}", provider="ssh", state="ready"))
        store.nodes.put(builders.node(f"node-{number}", host=f"host-{number}"))
        store.record(Observation(name=f"host-{number}", at=later, **seen))
        store.vitals.put(Vitals(name=f"host-{number}", at=later, gpus=[gpu, gpu], disk_free_mib=9, load_ratio=1))
    monkeypatch.setattr(metrics, "PORTS", [0])
    return metrics.serve(store, metrics.Health())


def test_promtool_accepts_the_metrics_the_configuration_and_the_rules(port):
    promtool = debian_program("prometheus", "promtool")
    subprocess.run([promtool, "check", "metrics"], input=httpx.get(f"http://127.0.0.1:{port}").content, check=True)
    subprocess.run([promtool, "check", "config", MONITORING / "prometheus.yml"], check=True)
    subprocess.run([promtool, "test", "rules", Path(__file__).with_name("rules-test.yml")], check=True)


def test_the_stacks_prometheus_finds_a_fleet_that_comes_up_and_notices_the_lost(port):
    dashboard._lay_out()
    with prometheus(state_folder() / "monitoring") as query:

        def by_host(expression):
            return {row["metric"]["host"]: float(row["value"][1]) for row in query(expression)}

        until(lambda: query("1"), "Prometheus answers")
        dashboard.announce(Store("default"), port)
        assert until(lambda: by_host("ALERTS{alertname='FleetHostLost'}"), "the alert is raised") == {"host-1": 1}
        assert by_host("fleet_node_possible_peers") == {"host-0": 0}  # a lost host is not its fault
        assert by_host("fleet_node_steps_total") == {"host-0": 7}
        assert by_host("fleet_node_state{state='training'}") == {"host-0": 1}
        assert by_host("fleet_node_groups_refused_total{reason='forged'}") == {"host-0": 2}
        assert by_host("fleet_gpu_memory_used_bytes") == {"host-0": 2**20} and not query("fleet_gpu_power_watts")
        assert [row["metric"]["model"] for row in query("fleet_gpu_info")] == [MODEL]
        assert [row["metric"]["__name__"] for row in query("{__name__=~'fleet.*',host='host-1'}")] == ["fleet_host_up"]


def test_the_committed_rules_and_dashboards_are_those_that_the_script_builds():
    built = runpy.run_path(assets.ROOT / "scripts/monitoring.py")["build"]()
    assert {name: (MONITORING / name).read_text() for name in built} == built, "run `make monitoring`"
