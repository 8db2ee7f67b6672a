import re

import pytest

from fleet.hosts.nvidia_smi import Answer

# Model, driver, capability, MIG, MiB in all; then, idle and under load: MiB free and used, use, degrees and watts.
TABLES = {
    "linux-x86_64__nvidia-geforce-rtx-2080-super__610.57.04": [
        ("NVIDIA GeForce RTX 2080 SUPER", 610, 7.5, False, 8192),
        *[(7582, 211, 0, 33, 39.17), (6978, 815, 0.08, 38, 98.14)],
    ],
    "linux-x86_64__nvidia-geforce-rtx-4080-super__595.71.05": [
        ("NVIDIA GeForce RTX 4080 SUPER", 595, 8.9, False, 16376),
        *[(15348, 596, 0, 43, 26.2), (14470, 1474, 0.07, 46, 84.24)],
    ],
    "linux-x86_64__nvidia-h100-80gb-hbm3__590.48.01": [
        ("NVIDIA H100 80GB HBM3", 590, 9.0, False, 81559),
        *[(81081, 0, 0, 41, 69.85), (61263, 19818, 1, 59, 631.95)],
    ],
    "linux-x86_64__nvidia-h100-mig__590.48.01": [
        ("NVIDIA H100 80GB HBM3", 590, 9.0, True, 81559),
        *[(81022, 59, None, 42, 71.15), (69956, 11125, None, 53, 433.78)],
    ],
    "linux-x86_64__nvidia-h200-mig__590.48.01": [
        ("NVIDIA H200", 590, 9.0, True, 143771),
        *[(143103, 55, None, 28, 78.28), (126199, 16959, None, 36, 295.01)],
    ],
    "linux-x86_64__nvidia-l40s__595.80": [
        ("NVIDIA L40S", 595, 8.9, False, 46068),
        *[(45460, 0, 1, 63, 144.97), (44225, 1235, 0.09, 54, 110.23)],
    ],
    "windows-x86_64__nvidia-geforce-rtx-2080-super__591.86": [
        ("NVIDIA GeForce RTX 2080 SUPER", 591, 7.5, False, 8192),
        *[(7286, 702, 0, 40, 38.92), (6692, 1296, 0.07, 45, 97.43)],
    ],
}
BLACKWELL = "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition"
# The same, with a row for each card.
DOCUMENTS = {
    "a100-sxm4-v12": [("NVIDIA A100-SXM4-80GB", 535, None, True, 81920), (80999, 50, None, 27, 67.03)],
    "dual_2080-v13": [("NVIDIA GeForce RTX 2080", 590, None, False, 8192), (7786, 1, 0, 15, 1), (7786, 1, 0, 15, 1.62)],
    "dual_a5000-v13": [
        ("NVIDIA RTX A5000", 590, None, False, 24564),
        *[(1678, 22437, 0, 13, 6.41), (6862, 17253, 0, 15, 13.6)],
    ],
    "gtx-1070-ti": [("GeForce GTX 1070 Ti", None, None, False, 4096), (4054, 42, 0, 39, None)],
    "gtx-1660-ti": [("Graphics Device", 418, None, False, 5912), (5912, 0, 0, 40, 8.93)],
    "pro-6000-maxq-blackwell-v13": [(BLACKWELL, 590, None, False, 97887), (31531, 65720, 0, 24, 3.97)],
    "quadro-p400": [("Quadro P400", 418, None, False, 1998), (1998, 0, 0, 33, None)],
    "rtx-3060-v12": [("NVIDIA GeForce RTX 3060", 570, None, False, 12288), (11806, 116, 0, 42, 11.6)],
    "rtx-3080-v12": [("NVIDIA GeForce RTX 3080", 536, None, False, 10240), (8938, 1128, 0, 31, 22.78)],
    "rtx-3080-v13": [("NVIDIA GeForce RTX 3080", 595, None, False, 10240), (660, 9184, 0.65, 27, 139.62)],
    "rtx-3090-v12": [("NVIDIA GeForce RTX 3090", 525, None, False, 24576), (24258, 1, 0, 37, 27.23)],
    "tesla-t4": [("Tesla T4", 515, None, False, 15360), (13939, 1032, 0, 40, 26.78)],
}


def read(*outputs):
    rows = [(answer, *pair) for answer in map(Answer, outputs) for pair in zip(answer.cards, answer.gpus, strict=True)]
    [fixed] = {(c.model, answer.driver_major, c.capability, c.mig, c.total_mib) for answer, c, _ in rows}
    assert not any(answer.error for answer, _, _ in rows)
    return [fixed, *((card.free_mib, gpu.used_mib, gpu.use_ratio, gpu.celsius, gpu.watts) for _, card, gpu in rows)]


def test_no_capture_is_left_out(recorded):
    assert {path.stem for path in (recorded / "nvidia-smi").iterdir()} == {*TABLES, *DOCUMENTS, "query", "SOURCES"}


@pytest.mark.parametrize("name", TABLES)
def test_recorded_tables(recorded, name):
    text = (recorded / f"nvidia-smi/{name}.txt").read_text()
    assert read(*re.findall(r":: query-gpu \(csv.*?#\n(timestamp.*?)\n\n", text, re.DOTALL)) == TABLES[name]


@pytest.mark.parametrize("name", DOCUMENTS)
def test_recorded_documents(recorded, name):
    assert read((recorded / f"nvidia-smi/{name}.xml").read_text()) == DOCUMENTS[name]


def test_a_recorded_table_with_other_columns(recorded):
    answer = Answer((recorded / "nvidia-smi/query.txt").read_text())
    assert [(card.index, card.capability, card.free_mib) for card in answer.cards] == [(0, 7.5, None), (1, 8.6, None)]
    assert [(gpu.used_mib, gpu.watts) for gpu in answer.gpus] == [(575, None), (1234, None)]


def test_unknown_memory_is_not_zero():
    [card] = Answer("uuid, name, memory.total [MiB], memory.free [MiB]\nGPU-1, NVIDIA GB10, [N/A], N/A").cards
    assert (card.total_mib, card.free_mib) == (None, None)


def test_a_lost_card_is_a_fault_beside_the_others():
    answer = Answer("Unable to determine the device handle for GPU1: Unknown Error\nuuid, name\nGPU-1, A")
    assert len(answer.cards) == 1 and "device handle for GPU1" in answer.error


@pytest.mark.parametrize(
    "output",
    ["", "<nvidia_smi_log><gpu>", '<!DOCTYPE x [<!ENTITY a "GPU-1">]><nvidia_smi_log><gpu><uuid>&a;</uuid></gpu>'],
)
def test_a_broken_answer_has_no_cards(output):
    assert not (answer := Answer(output + "</nvidia_smi_log>" * bool(output))).cards and answer.error
