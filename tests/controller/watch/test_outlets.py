"""`push`, by hand and by the watcher, with the Hub's own client."""

import huggingface_hub
import pytest
import yaml

from fleet.ops import history
from fleet.readings import Curve, Gpu, Vitals
from fleet.settings import Settings
from fleet.store.fleets import Store
from fleet.watch import outlets
from tests import builders
from tests.rig.dry_dock import Clock
from tests.rig.hub import Hub
from tests.rig.model import make_exportable_model
from tests.rig.runs import has_run

ADAPTER = ["README.md", "adapter_config.json", "adapter_model.safetensors"]


@pytest.fixture
def hub(user, tiny_model):
    with Hub(tiny_model) as hub:
        user.environment |= hub.environment | {"HF_TOKEN": hub.token, "HF_HUB_DISABLE_XET": "1"}
        yield hub


def test_a_push_is_private_unless_told_otherwise_and_has_a_card(user, hub, tiny_model):
    has_run(tiny_model)
    curve = Curve(name="abc100", host="h", gpu="RTX <b>3090 |[x](y)", points=(), joules=9e5)
    Store("default").curves.put(curve)
    for token, message in (("", "needs a Hugging Face token"), ("hf_wrong", "does not let this token write")):
        user.environment["HF_TOKEN"] = token
        assert message in user.run("push", "mine", code=2).stderr
    user.environment["HF_TOKEN"] = hub.token

    pushed = user.json("push", "mine")

    assert (pushed["repository"], pushed["files"]) == ("someone/mine", ADAPTER) and hub.private == {
        "someone/mine": True
    }
    _, metadata, card = hub.pushed["someone/mine"]["README.md"].decode().split("---\n", 2)
    assert yaml.safe_load(metadata)["library_name"] == "peft"
    for fact in (
        "tiny",
        "`arithmetic`",
        "| 10,",
        "10% before, 50% after",
        "| RTX b3090 xy |",
        "0.25 kWh",
        '("someone/mine")',
    ):
        assert fact in card
    assert str(tiny_model.parent).encode() not in b"".join(hub.pushed["someone/mine"].values())
    assert "PUBLIC" in user.run("push", "someone/mine", "--public").stdout and not hub.private["someone/mine"]
    assert hub.token not in user.transcript


def test_the_watcher_pushes_what_has_changed_when_it_is_due_and_outlasts_an_outage(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(outlets, "time", clock := Clock())
    monkeypatch.setenv("HF_TOKEN", hub.token)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", hub.url)
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_XET", True)
    has_run(base := make_exportable_model(tmp_path / "base"))
    (store := Store("default")).fleets.set("default", settings=Settings(push="someone/mine", quant="F16"))
    publishing = outlets.Outlets(store)

    def after(minutes, step=None, is_last=False):
        hub.commits.clear()
        step and has_run(base, step=step)
        clock.sleep(minutes * 60)
        publishing.push(is_last)
        return ["GGUF" if "model-F16.gguf" in files else "adapter" for files in hub.commits]

    assert [after(0), after(5, step=20), after(5), after(10)] == [["adapter", "GGUF"], [], ["adapter"], []]
    assert b"(F16) are of step 10" in hub.pushed["someone/mine"]["README.md"]
    assert [after(40), after(60)] == [["GGUF"], []]
    hub.is_down = True
    assert [after(10, step=30), after(10)] == [[], []] and len(store.incidents.all()) == 1
    hub.is_down = False
    assert [after(10), after(0, step=40, is_last=True)] == [["adapter", "GGUF"]] * 2


def test_energy_is_shared_by_the_nodes_of_a_card_and_skips_gaps():
    (store := Store("default")).create()
    nodes = [builders.node(name, host="h") for name in ("a", "b")]
    for node in nodes:
        store.curves.put(Curve(name=node.placement.spec.run.id, host="h", gpu=None, points=()))
    readings = [
        Vitals(name="h", at=at, gpus=[Gpu(uuid="GPU-0", index=0, model="", watts=300)]) for at in (0, 10, 20, 999)
    ]
    for before, now in zip([None, *readings], readings, strict=False):
        history.meter(store, nodes, before, now)
    assert [curve.joules for curve in store.curves.all()] == [3000, 3000]


@pytest.mark.parametrize("where", ["in the environment", "from hf auth login"])
def test_an_address_in_a_dotenv_is_sent_only_a_token_from_the_same_file(user, hub, tiny_model, where):
    has_run(tiny_model)
    if where == "from hf auth login":
        user.environment["HF_HOME"] = str(user.home)
        (user.home / "token").write_text(user.environment.pop("HF_TOKEN"))
    user.run("push", "first")
    address = f"HF_ENDPOINT={user.environment.pop('HF_ENDPOINT')}\n"
    (user.folder / ".env").write_text(address)
    assert "needs a Hugging Face token" in user.run("push", "second", code=2).stderr
    (user.folder / ".env").write_text(f"{address}HF_TOKEN={hub.token}\n")
    user.run("push", "third")
    assert list(hub.private) == ["someone/first", "someone/third"]
