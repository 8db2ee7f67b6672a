"""Reads nvidia-smi's CSV, with any columns, and its XML. Warnings among them are passed over."""

import csv
import re
from typing import Any
from xml.etree import ElementTree

from fleet.model import Card
from fleet.readings import Gpu

Row = dict[str, str]
"""One card, under the names of the CSV's columns."""

HANGS = "nvidia-smi hangs"
_MAX_CARDS = 200
_IN_XML = {
    "uuid": ["uuid"],
    "name": ["product_name"],
    "memory.total": ["fb_memory_usage/total"],
    "memory.used": ["fb_memory_usage/used"],
    "memory.free": ["fb_memory_usage/free"],
    "mig.mode.current": ["mig_mode/current_mig"],
    "utilization.gpu": ["utilization/gpu_util"],
    "temperature.gpu": ["temperature/gpu_temp"],
    "power.draw": [  # each of these is some driver's
        "power_readings/power_draw",
        *(f"gpu_power_readings/{kind}power_draw" for kind in ("", "average_", "instant_")),
    ],
}
_LOST_CARD = re.compile(r"^Unable to determine the device handle.*", re.MULTILINE)


def _number(text: str | None) -> float | None:
    """A missing value has three spellings, and none of them is zero."""
    match = re.match(r"\d{1,9}(\.\d+)?", text or "", re.ASCII)
    return float(match[0]) if match else None


def _whole(text: str | None) -> int | None:
    return None if (number := _number(text)) is None else int(number)


def _csv_rows(output: str) -> list[Row]:
    lines = output.splitlines()[:_MAX_CARDS]
    rows = [row for line in lines for row in csv.reader([line[:20_000]], skipinitialspace=True)]
    header = next((row for row in rows if "uuid" in row), [])
    names = [name.split(" [")[0] for name in header]
    return [dict(zip(names, row, strict=True)) for row in rows if len(row) == len(names)]


def _xml_rows(output: str) -> list[Row]:
    # From the root element on, so the host can declare no entities.
    start, end = output.index("<nvidia_smi_log>"), output.rfind("</nvidia_smi_log>")
    try:
        log = ElementTree.fromstring(f"{output[start:end]}</nvidia_smi_log>")
    except ElementTree.ParseError:
        return []

    def read(gpu: ElementTree.Element, paths: list[str]) -> str:
        return next((text for path in paths if (text := gpu.findtext(path)) and text != "N/A"), "")

    return [
        {name: read(gpu, paths) for name, paths in _IN_XML.items()}
        | {"index": str(index), "driver_version": log.findtext("driver_version", "")}
        for index, gpu in enumerate(log.findall("gpu")[:_MAX_CARDS])
    ]


class Answer:
    """What nvidia-smi printed, which is nothing if it hung."""

    def __init__(self, output: str) -> None:
        self._output = output
        rows = _xml_rows(output) if "<nvidia_smi_log>" in output else _csv_rows(output)
        self._rows = [row for row in rows if re.fullmatch(r"GPU-[\w-]{1,64}", row.get("uuid", ""), re.ASCII)]

    @property
    def cards(self) -> list[Card]:
        return [
            Card(
                **_identity(row),
                total_mib=_whole(row.get("memory.total")),
                free_mib=_whole(row.get("memory.free")),
                capability=_number(row.get("compute_cap")),
                mig=row.get("mig.mode.current") == "Enabled",
            )
            for row in self._rows
        ]

    @property
    def gpus(self) -> list[Gpu]:
        return [
            Gpu(
                **_identity(row),
                use_ratio=None if (percent := _number(row.get("utilization.gpu"))) is None else percent / 100,
                used_mib=_number(row.get("memory.used")),
                total_mib=_number(row.get("memory.total")),
                celsius=_number(row.get("temperature.gpu")),
                watts=_number(row.get("power.draw")),
            )
            for row in self._rows
        ]

    @property
    def driver_major(self) -> int | None:
        return _whole(self._rows[0].get("driver_version")) if self._rows else None

    @property
    def error(self) -> str | None:
        if self._rows:  # the other cards are still listed when one is lost
            return f"nvidia-smi: {lost[0][:300]}" if (lost := _LOST_CARD.search(self._output)) else None
        return f"nvidia-smi: {said[:300]}" if (said := self._output.strip()) else HANGS


def _identity(row: Row) -> dict[str, Any]:
    return {"uuid": row["uuid"], "index": _whole(row.get("index")) or 0, "model": row.get("name", "")[:100]}
