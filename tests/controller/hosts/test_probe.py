import re

import pytest

from fleet.errors import HostError
from fleet.hosts import probe
from fleet.hosts.local import LocalLink
from tests.rig.hosts import stand_in_nvidia_smi


@pytest.mark.parametrize(
    ("capture", "model", "total", "capability", "driver", "mig"),
    [
        ("linux-x86_64__nvidia-geforce-rtx-2080-super", "NVIDIA GeForce RTX 2080 SUPER", 8192, 7.5, 610, False),
        ("linux-x86_64__nvidia-geforce-rtx-4080-super", "NVIDIA GeForce RTX 4080 SUPER", 16376, 8.9, 595, False),
        ("linux-x86_64__nvidia-h100-80gb", "NVIDIA H100 80GB HBM3", 81559, 9.0, 590, False),
        ("linux-x86_64__nvidia-h100-mig", "NVIDIA H100 80GB HBM3", 81559, 9.0, 590, True),
        ("linux-x86_64__nvidia-h200-mig", "NVIDIA H200", 143771, 9.0, 590, True),
        ("linux-x86_64__nvidia-l40s", "NVIDIA L40S", 46068, 8.9, 595, False),
        ("windows-x86_64__nvidia-geforce-rtx-2080-super", "NVIDIA GeForce RTX 2080 SUPER", 8192, 7.5, 591, False),
    ],
)
def test_recorded_tables(recorded, capture, model, total, capability, driver, mig):
    [path] = (recorded / "nvidia-smi").glob(f"{capture}*.txt")
    table = re.search(r":: query-gpu \(csv.*?#\n(timestamp.*?)\n\n", path.read_text(), re.DOTALL)[1]
    [card], found_driver = probe.parse_cards(table)
    assert (card.model, card.total_mib, card.capability, found_driver, card.mig) == (
        model,
        total,
        capability,
        driver,
        mig,
    )
    assert 0 < card.free_mib < total


def test_unknown_memory_is_not_zero():
    [card], _ = probe.parse_cards("uuid, name, memory.total [MiB], memory.free [MiB]\nGPU-1, NVIDIA GB10, [N/A], N/A")
    assert (card.total_mib, card.free_mib) == (None, None)


@pytest.fixture
def look(tmp_path, monkeypatch):
    def look(nvidia_smi):
        (tmp_path / "nvidia-smi").write_text(nvidia_smi)
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
        return probe.read_facts(LocalLink(tmp_path / "not made"), is_local=True)

    return look


def test_this_machine_is_probed_and_left_as_it_was(look, tmp_path):
    facts = look(stand_in_nvidia_smi([("A", 100, 90, 8.6), ("B", 200, 10, 7.5)], driver="570.1"))
    assert [(card.model, card.free_mib) for card in facts.cards] == [("A", 90), ("B", 10)]
    assert facts.driver_major == 570 and facts.cores >= 1 and facts.ram_mib > 256 and facts.disk_free_mib > 0
    assert not (tmp_path / "not made").exists()


def test_a_failing_nvidia_smi_is_a_fault_and_not_a_host_without_cards(look):
    facts = look("#!/bin/sh\necho 'Failed to initialize NVML: Driver/library version mismatch' >&2; exit 18")
    assert not facts.cards and "version mismatch" in facts.gpu_error


def test_nonsense_is_refused():
    with pytest.raises(HostError, match="cannot be read"):
        probe.parse_facts("Welcome!\n")
