"""`watch` and `dashboard`. The service managers and Grafana are stand-ins."""

import plistlib
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from fleet.errors import FleetError
from fleet.model import Host
from fleet.ops import dashboard, service, watcher
from fleet.settings import Settings
from fleet.store.fleets import Store
from tests.rig.hosts import free_port
from tests.rig.tools import require, until

RECORDS = '#!/bin/sh\necho "$*" >>"$HOME/calls"\n'


@pytest.fixture
def store():
    (store := Store("default")).fleets.put(store.create().but(active=True))
    store.hosts.put(Host(name="local", provider="local", state="ready"))
    return store


def test_a_watcher_in_the_foreground_takes_over_and_hands_back(user, store):
    before = user.json("status")
    watching = user.start("watch")
    assert before["metrics_url"] in watching.stderr.readline()
    assert user.json("status")["watcher_pid"] == watching.pid
    store.add_incident("something \x1b[2J happened")
    assert any("something \ufffd[2J happened" in line for line in watching.stderr)
    watching.send_signal(signal.SIGINT)
    watching.communicate()
    assert watching.returncode == 130
    until(lambda: (running := watcher.find(store)) and running.pid != watching.pid, "another has taken over")

    user.run("down")
    assert "nothing to watch" in user.run("watch", code=2).stderr and not list(user.state.glob("monitoring/targets/*"))


def test_the_units_command_keeps_a_watcher_running(user, store, market):
    user.has_program("systemctl", RECORDS)
    store.fleets.set("default", settings=Settings(provider="octa"))
    assert "fleet login octa" in user.run("watch", "--install", code=2).stderr
    user.run("login", "octa")

    file = Path(user.json("watch", "--install")["file"])

    assert "--user enable fleet-default.service" in (user.home / "calls").read_text()
    assert file.parent == user.home / ".config/systemd/user" and market.key not in file.read_text()
    lines = [line.partition("=") for line in file.read_text().splitlines()]
    variables = dict(shlex.split(value)[0].split("=", 1) for key, _, value in lines if key == "Environment")
    [command] = [shlex.split(value) for key, _, value in lines if key == "ExecStart"]
    with subprocess.Popen(command, env=variables | {"HOME": str(user.home)}, cwd="/") as keeper:
        try:
            first = until(lambda: watcher.find(store), "it has started a watcher")
            subprocess.run(["kill", "-KILL", str(first.pid)], check=True)
            until(lambda: watcher.find(store) not in (None, first), "it has started another")
        finally:
            keeper.kill()
    user.run("watch", "--uninstall")
    assert not file.exists() and "disable --now" in (user.home / "calls").read_text()


def test_a_manager_that_refuses_leaves_no_unit(user):
    user.has_program("systemctl", "#!/bin/sh\necho Failed to connect to bus >&2; exit 1")
    assert "Failed to connect to bus" in user.run("watch", "--install", code=1).stderr
    assert not list(user.home.glob(".config/systemd/user/*"))


def test_on_macos_it_is_a_launch_agent(user, store, monkeypatch):
    user.has_program("launchctl", RECORDS)
    for name in ("HOME", "PATH"):
        monkeypatch.setenv(name, user.environment[name])
    monkeypatch.setattr(sys, "platform", "darwin")
    agent = plistlib.loads((file := service.install(store)).read_bytes())
    assert agent["KeepAlive"] and agent["ProgramArguments"][-4:] == ["watch", "--keep", "--name", "default"]
    assert (user.home / "calls").read_text().splitlines()[-1].endswith(f"bootstrap gui/0 {file}")


def test_compose_accepts_the_stack_which_listens_only_on_loopback():
    has_plugin = shutil.which("docker") and not subprocess.call(["docker", "compose", "version"])
    require(has_plugin or shutil.which("docker-compose"), "needs Docker Compose")
    dashboard._lay_out()
    prometheus, grafana = map(yaml.safe_load(dashboard._compose("config"))["services"].get, ["prometheus", "grafana"])
    assert "--web.listen-address=127.0.0.1:9469" in prometheus["command"]
    assert grafana["environment"]["GF_SERVER_HTTP_ADDR"] == "127.0.0.1" and "ports" not in prometheus | grafana
    named = [*prometheus["command"], *grafana["environment"].values()]
    paths = [word.partition("/etc/fleet/")[2] for word in named if "/etc/fleet/" in word]
    assert len(paths) == 3 and all((dashboard._folder() / path).stat().st_mode & 0o004 for path in paths)


def test_dashboard_returns_once_both_answer_and_says_why_they_do_not(user, monkeypatch, tmp_path):
    user.has_program("docker", f'{RECORDS}case "$*" in *logs*) echo address already in use ;; esac\n')
    ports = dict.fromkeys(["FLEET_GRAFANA_PORT", "FLEET_PROMETHEUS_PORT"], str(port := free_port()))
    user.environment |= ports
    for name in ("HOME", "PATH", *ports):
        monkeypatch.setenv(name, user.environment[name])
    monkeypatch.setattr(dashboard, "START_SECONDS", 0)
    with pytest.raises(FleetError, match=r"prometheus does not answer.*address already in use"):
        dashboard.start(print)

    for page in ("-/ready", "api/dashboards/uid/fleet-overview"):
        (tmp_path / "pages" / page).parent.mkdir(parents=True)
        (tmp_path / "pages" / page).touch()
    serve = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "--directory", tmp_path / "pages", str(port)]
    with subprocess.Popen(serve) as server:
        try:
            assert user.json("dashboard")["grafana_url"] == f"http://127.0.0.1:{port}/d/fleet-overview"
        finally:
            server.kill()
    user.run("dashboard", "--stop")
    assert [line.split()[5] for line in (user.home / "calls").read_text().splitlines() if "--file" in line][-2:] == [
        "up",
        "down",
    ]


def test_an_export_overwrites_nothing_of_the_users(user):
    for _ in range(2):
        assert len(user.json("dashboard", "--export", "out")["files"]) == 6
    shutil.rmtree(user.folder / "out/dashboards")
    (user.folder / "out/prometheus.yml").write_text("theirs")
    assert "prometheus.yml exists" in user.run("dashboard", "--export", "out", code=2).stderr
    assert (user.folder / "out/prometheus.yml").read_text() == "theirs" and not (
        user.folder / "out/dashboards"
    ).exists()
