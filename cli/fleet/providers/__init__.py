"""Marketplaces. Each is one module with a `Provider`, and a line in `PROVIDERS`."""

from fleet.providers.octa import Octa
from fleet.providers.provider import Provider
from fleet.providers.quickpod import QuickPod
from fleet.providers.runpod import RunPod
from fleet.providers.vast import Vast

PROVIDERS: dict[str, type[Provider]] = {"octa": Octa, "quickpod": QuickPod, "vast": Vast, "runpod": RunPod}
