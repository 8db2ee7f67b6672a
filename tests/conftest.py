import gc
import itertools
import os
import signal
from pathlib import Path

import hypothesis
import pytest

from tests.rig import image
from tests.rig.hosts import Rig, make_key
from tests.rig.markets import SIMULATORS, Machine
from tests.rig.model import make_model
from tests.rig.monitors import Inbox
from tests.rig.tools import SIDE_BY_SIDE
from tests.rig.user import NO_MARKETS, User

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ |= SIDE_BY_SIDE | {"OMP_NUM_THREADS": "1"}
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children
hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
hypothesis.settings.load_profile("seeded")
_LONG = ["test_ssh", "test_faults", "test_swarm", "test_learning", "test_markets", "test_octa", "test_playbook"]


def pytest_collection_modifyitems(items):
    """Long tests go first and apart, so that the workers, which each take two at a time, end together."""
    long = [item for item in items if item.path.parent.name == "journeys" or item.path.stem in _LONG]
    long.sort(key=lambda item: _LONG.index(item.path.stem) if item.path.stem in _LONG else len(_LONG))
    short = [item for item in items if item not in long]
    items[:] = [item for pair in itertools.zip_longest(long, short) for item in pair if item]


def pytest_collection_finish():
    gc.freeze()  # or each full collection would go through all that torch and transformers have loaded


@pytest.fixture(autouse=True)
def _own_state(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("FLEET_", "OCTA_", "QUICKPOD_", "VAST_", "RUNPOD_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("FLEET_HOME", str(tmp_path / "fleet state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    for name, url in NO_MARKETS.items():
        monkeypatch.setenv(name, url)


@pytest.fixture
def user(tmp_path):
    yield (someone := User(tmp_path))
    someone.clean_up()


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture
def tiny(tiny_model):
    """The options of `up` that make a node train within seconds."""
    return ["--device", "cpu", "--task", "arithmetic", "--model", tiny_model]


@pytest.fixture(scope="session")
def ssh_key(tmp_path_factory):
    return make_key(tmp_path_factory.mktemp("keys") / "key")


@pytest.fixture
def rig(ssh_key):
    yield (hosts := Rig(image.engine(), ssh_key))
    hosts.close()


@pytest.fixture
def open_market(user, ssh_key, monkeypatch):
    """Starts a simulator with an account, for commands and for calls in this process. With a rig, its rentals boot."""
    opened = []

    def open_market(name, machines, rig=None):
        opened.append(simulator := SIMULATORS[name](machines, rig))
        user.has_account(simulator)
        for variable, value in simulator.environment.items():
            monkeypatch.setenv(variable, value)
        return simulator

    user.has_key(ssh_key)
    monkeypatch.setenv("HOME", str(user.home))  # providers' own tools keep keys there
    yield open_market
    for simulator in opened:
        simulator.close()


@pytest.fixture
def market(open_market):
    machines = [
        Machine("AAAA-AAAA-1", 0.10),
        Machine("BBBB-BBBB-2", 0.12),
        Machine("CCCC-CCCC-3", 0.26, gpus=2),
        Machine("DDDD-DDDD-4", 0.60, model="NVIDIA GeForce RTX 4090"),
        Machine("EEEE-EEEE-5", 0.01, model="Intel Arc A770"),
        Machine("FFFF-FFFF-6", 0.02, model="NVIDIA GeForce GTX 1070", vram_mib=8192),
    ]
    return open_market("octa", machines)


@pytest.fixture
def inbox():
    with Inbox() as opened:
        yield opened


@pytest.fixture
def recorded():
    """Public captures, which are kept beside the checkout and not in it."""
    folder = Path(__file__).parents[2] / "shared/data"
    if not folder.is_dir():
        pytest.skip("needs the recorded captures in ../shared/data")
    return folder
