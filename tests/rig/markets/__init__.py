"""Simulators of the marketplaces, each speaking its service's API over HTTP on loopback."""

from tests.rig.markets.marketplace import Machine
from tests.rig.markets.octa import Octa
from tests.rig.markets.quickpod import QuickPod
from tests.rig.markets.runpod import RunPod
from tests.rig.markets.vast import Vast

__all__ = ["SIMULATORS", "Machine"]
SIMULATORS = {"octa": Octa, "quickpod": QuickPod, "vast": Vast, "runpod": RunPod}
