import subprocess
import time

import httpx
import pytest

from fleet import assets
from fleet.model import Host, Observation
from fleet.store.fleets import Store
from fleet.watch import metrics
from fleet_node.contract.status import Progress
from tests import builders
from tests.rig.hosts import free_port
from tests.rig.tools import debian_program, until

MONITORING = assets.ROOT / "monitoring"


@pytest.fixture
def endpoint(monkeypatch):
    (store := Store("default")).create()
    progress = Progress(step=7, updates=6, last_update_step=7, reward=0.5, loss=0.1, accuracy=0.25)
    alive = builders.status(loaded_at=1, last_step_at=999, progress=progress, groups_refused={"forged": 2})
    for number, seen in enumerate([{"host_clock": 1000, "nodes": {"node-0": alive}}, {"error": "gone"}]):
        store.hosts.put(Host(name=f"host-{number}", provider="ssh", state="ready"))
        store.nodes.put(builders.node(f"node-{number}", host=f"host-{number}"))
        store.record(Observation(name=f"host-{number}", at=time.time() + 3600, **seen))
    monkeypatch.setattr(metrics, "PORTS", [0])
    return f"127.0.0.1:{metrics.serve(store)}"


def test_promtool_accepts_the_metrics_and_the_configuration(endpoint):
    promtool = debian_program("prometheus", "promtool")
    subprocess.run([promtool, "check", "metrics"], input=httpx.get(f"http://{endpoint}/metrics").content, check=True)
    subprocess.run([promtool, "check", "config", MONITORING / "prometheus.yml"], check=True)


def test_prometheus_scrapes_the_living_and_notices_the_lost(endpoint, tmp_path):
    config = (MONITORING / "prometheus.yml").read_text().replace("127.0.0.1:9470", endpoint).replace("15s", "1s")
    (tmp_path / "prometheus.yml").write_text(config)
    (tmp_path / "rules.yml").write_text((MONITORING / "rules.yml").read_text())
    address = f"127.0.0.1:{free_port()}"
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]

    def query(expression):
        try:
            reply = httpx.get(f"http://{address}/api/v1/query", params={"query": expression}).raise_for_status()
        except httpx.HTTPError:
            return {}
        return {row["metric"]["host"]: float(row["value"][1]) for row in reply.json()["data"]["result"]}

    with subprocess.Popen([debian_program("prometheus", "prometheus"), *options], cwd=tmp_path) as server:
        try:
            assert until(lambda: query("ALERTS{alertname='FleetHostLost'}"), "the alert is raised") == {"host-1": 1}
            assert query("fleet_node_steps_total") == {"host-0": 7}
            assert query("fleet_node_state{state='training'}") == {"host-0": 1}
            assert query("fleet_node_groups_refused_total{reason='forged'}") == {"host-0": 2}
        finally:
            server.kill()
