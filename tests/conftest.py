import os
import signal
from pathlib import Path

import hypothesis
import pytest

from tests.rig import image, octa
from tests.rig.hosts import Rig, make_key
from tests.rig.model import make_model
from tests.rig.user import NOWHERE, User

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children
hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_state(tmp_path, monkeypatch):
    monkeypatch.setenv("FLEET_HOME", str(tmp_path / "fleet state"))
    monkeypatch.setenv("OCTA_API_URL", NOWHERE)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.delenv("OCTA_API_KEY", raising=False)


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
def market(user, ssh_key, monkeypatch):
    """OctaSpace with an account, for commands and for calls in this process. Set `.rig` to make its rentals boot."""
    machines = [
        octa.machine("AAAA-AAAA-1", 0.10),
        octa.machine("BBBB-BBBB-2", 0.12),
        octa.machine("CCCC-CCCC-3", 0.26, gpus=2),
        octa.machine("DDDD-DDDD-4", 0.60, model="NVIDIA GeForce RTX 4090"),
        octa.machine("EEEE-EEEE-5", 0.01, model="Intel Arc A770", gpu_vendor="intel", cuda_version=None),
        octa.machine("FFFF-FFFF-6", 0.02, model="NVIDIA GeForce GTX 1070", vram_mib=8192),
    ]
    simulator = octa.Octa(machines)
    user.has_key(ssh_key)
    user.has_account(simulator)
    monkeypatch.setenv("OCTA_API_URL", simulator.url)
    monkeypatch.setenv("OCTA_API_KEY", simulator.key)
    yield simulator
    simulator.close()


@pytest.fixture
def recorded():
    """Public captures, which are kept beside the checkout and not in it."""
    folder = Path(__file__).parents[2] / "shared/data"
    if not folder.is_dir():
        pytest.skip("needs the recorded captures in ../shared/data")
    return folder
