"""The script that a rental starts with, run here by a real shell and curl. Only its sleeps and clock are hurried."""

import os
import shlex
import shutil
import signal
import subprocess
import time
import types

import pytest

from fleet.hosts.local import LocalLink
from fleet.market import Rental
from fleet.model import Host
from fleet.ops import accounts
from fleet.ops.backstop import Backstop
from fleet.settings import Settings
from fleet.store.fleets import Store
from tests import builders
from tests.rig.markets import Machine
from tests.rig.tools import require, until


class Container:
    def __init__(self, name, market, home):
        self.market, self.home = market, home
        provider = accounts.connect(name)
        self.offer = provider.offers()[0]
        self.rented = market.rentals[provider.rent(builders.order(self.offer))]
        (home / "bin").mkdir(parents=True)
        require(shutil.which("curl", path=os.defpath), "needs curl")
        for program, code in {"sleep": 'echo >>"$HOME/rounds"; /bin/sleep 0.02', "date": 'cat "$HOME/now"'}.items():
            (home / "bin" / program).write_text(f"#!/bin/sh\n{code}\n")
            (home / "bin" / program).chmod(0o755)
        (home / "rounds").touch()
        self.set_clock(0)
        script = market.start_script(market.orders[0]).replace("runs_sshd=yes", "runs_sshd=no")
        script = script.replace("home=/root", f"home={shlex.quote(str(home))}")
        assert "home=/root" not in script and market.key not in script
        environment = market.own_variables(self.rented) | {"HOME": str(home), "PATH": f"{home}/bin:{os.defpath}"}
        self.shell = subprocess.Popen(["sh", "-c", f"{script}wait"], env=environment, start_new_session=True)
        self.lives_at(0)

    def set_clock(self, hours):
        (self.home / "soon").write_text(str(round(1e9 + hours * 3600)))
        (self.home / "soon").replace(self.home / "now")

    def lives_at(self, hours):
        self.set_clock(hours)
        rounds = (self.home / "rounds").stat().st_size
        until(lambda: (self.home / "rounds").stat().st_size >= rounds + 2, "the backstop has looked")
        return self.rented.id in self.market.rentals

    def hear(self, monkeypatch, **limits):
        """From the controller, whose clock is another."""
        store, now = Store("default"), time.time()
        store.fleets.put(store.create().but(settings=Settings(**limits), started_at=now, renting_since=now))
        rental = Rental(intent="i", offer=self.offer, account="a", created_at=now)
        store.hosts.put(host := Host(name="host", provider=self.offer.provider, rental=rental))
        with monkeypatch.context() as patch:
            patch.setenv("HOME", str(self.home))
            patch.setenv("PATH", f"{self.home}/bin:{os.defpath}")
            with LocalLink(self.home / ".fleet") as link:
                Backstop(types.SimpleNamespace(store=store, host=host, link=link)).keep_current()


@pytest.fixture(params=["vast", "runpod"])
def container(request, open_market, tmp_path):
    started = Container(request.param, open_market(request.param, [Machine("1", 1.0)]), tmp_path / "root")
    yield started
    os.killpg(started.shell.pid, signal.SIGKILL)
    started.shell.wait()


def test_a_rental_that_fleet_never_reaches_ends_itself_after_an_hour(container):
    assert "ssh-ed25519 AAAA\n" in (container.home / ".ssh/authorized_keys").read_text()
    assert container.lives_at(0.99) and not container.lives_at(1.01)


@pytest.mark.parametrize(("limits", "hours"), [({}, 25), ({"for": "3h"}, 4), ({"budget": 6, "for": "forever"}, 7)])
def test_a_rental_ends_itself_an_hour_after_the_limit(container, monkeypatch, limits, hours):
    container.hear(monkeypatch, **limits)
    assert container.lives_at(hours - 0.01) and not container.lives_at(hours + 0.01)


def test_without_a_time_it_ends_only_an_hour_after_all_its_nodes_have_finished(container, monkeypatch):
    container.hear(monkeypatch, steps=10)
    assert container.lives_at(100) and container.lives_at(200)
    for number, hours in ((2, 300), (1, 400)):
        for node in (1, 2):
            (folder := container.home / f".fleet/fleets/id/node-{node}.1").mkdir(parents=True, exist_ok=True)
            (folder / "status.json").write_text(builders.status(finished=False).model_dump_json())
        container.set_clock(hours)
        for path in list(container.home.glob(".fleet/fleets/id/*/status.json"))[number - 1 :]:
            path.write_text(builders.status(finished=True).model_dump_json())
        assert container.lives_at(hours) and container.lives_at(hours + 0.9)
    assert not container.lives_at(401.1)
