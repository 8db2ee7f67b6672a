"""What every journey checks of its nodes."""

import json

from safetensors.numpy import load_file


def until_sharing(user, count):
    nodes = user.until_nodes(lambda node: node["groups_adopted"] and node["peers"] == count - 1, "has heard the rest")
    assert len({node["peer_id"] for node in nodes.values()}) == count
    assert {node["state"] for node in nodes.values()} <= {"training", "no-signal"}
    assert all(node["updates"] for node in nodes.values())
    return nodes


def assert_learning_is_home(user, nodes):
    for node in nodes.values():
        folder = user.saved(node["run"])
        assert json.loads((folder / "manifest.json").read_text())["progress"]["step"] >= node["step"]
        adapter = load_file(folder / "adapter_model.safetensors")
        second_factors = [tensor for name, tensor in adapter.items() if "lora_B" in name]
        assert second_factors and all(tensor.any() for tensor in second_factors)  # they start at zero
