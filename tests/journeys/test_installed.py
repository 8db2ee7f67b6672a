"""fleet as users get it: installed away from the checkout, and without torch."""

import contextlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import uv

from tests.journeys.checks import assert_learning_is_home
from tests.rig.hub import Hub
from tests.rig.markets import Machine
from tests.rig.markets.octa import Octa
from tests.rig.user import User

CHECKOUT = Path(__file__).parents[2]


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture
def repository(tmp_path):
    """The working tree as a commit, so that changes not yet committed are tested too."""
    copy = tmp_path / "repository"
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT).splitlines():
        if (CHECKOUT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
        run("git", *author, *command, cwd=copy)
    return copy


@pytest.fixture
def install(tmp_path, repository):
    users = []

    def install(requirement):
        folder, tool = tmp_path / "installed here", uv.find_uv_bin()
        run(tool, "venv", "--quiet", "--python", sys.executable, folder, cwd=tmp_path)
        run(tool, "pip", "install", "--quiet", "--python", folder, requirement, cwd=tmp_path)
        shutil.rmtree(repository)
        assert not list(folder.glob("lib/*/site-packages/torch"))
        users.append(User(tmp_path, folder / "bin/fleet"))
        return users[0]

    yield install
    for user in users:
        user.clean_up()


def test_the_wheel_rents_uploads_a_gated_model_trains_and_releases(tmp_path, repository, install, rig, tiny_model):
    run(uv.find_uv_bin(), "build", "--quiet", "--out-dir", tmp_path / "dist", cwd=repository)
    user = install(*(tmp_path / "dist").glob("*.whl"))
    with contextlib.closing(Octa([Machine("AAAA-AAAA-1", 0.1)], rig)) as market, Hub(tiny_model) as hub:
        user.has_key(rig.key)
        user.has_account(market)
        user.environment |= hub.environment | {"HF_HOME": str(user.home / "hub")}
        up = ["up", "--provider", "octa", "--yes", "--device", "cpu", "--task", "arithmetic", "--model", hub.name]
        assert "is gated" in user.run(*up, code=2).stderr and not market.orders

        (user.folder / ".env").write_text(f"HF_TOKEN={hub.token}\n")
        user.run(*up)

        nodes = user.until_nodes(lambda node: node["updates"], "has learned")
        [host] = market.hosts
        assert set(host.run("ls /root/.fleet/models/*").split()) == set(hub.files) - {"training_args.bin"}
        assert not host.holds(hub.token)
        user.run("down")
        assert not market.rentals and hub.token not in user.transcript
    assert_learning_is_home(user, nodes)


def test_a_git_url_trains_on_this_machine_and_an_upgrade_loses_no_step(repository, install, tiny):
    user = install(f"git+{repository.as_uri()}")
    (user.state / "host/envs").unlink()  # it makes its own, as on a new machine
    user.run("up", *tiny)
    [old] = user.until_nodes(lambda node: node["updates"], "has learned").values()

    [source] = user.program.parents[1].glob("lib/*/site-packages/fleet_node/life.py")
    upgraded = source.read_text().replace("resuming from", "a newer node resumes from")
    source.unlink()  # it is a link into uv's cache
    source.write_text(upgraded)
    before = user.json("status")
    assert before["hosts"][0]["nodes"][0]["pid"] == old["pid"]
    assert user.json("up")["watcher_pid"] != before["watcher_pid"]
    steps = re.findall(r"(?:stopped at|a newer node resumes from) step (\d+)", user.run("logs", "-n", 100_000).stdout)
    assert len(steps) == 2 and len(set(steps)) == 1

    nodes = user.nodes()
    user.run("down")
    assert_learning_is_home(user, nodes)
