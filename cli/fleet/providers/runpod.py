"""RunPod. An offer is a type and number of cards in one of two clouds, and RunPod picks the machine."""

import base64
import json
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import AliasPath, ConfigDict, Field
from pydantic.alias_generators import to_camel

from fleet.errors import OfferGone, ProviderError, Refused
from fleet.market import Listing, Offer, Order
from fleet.providers.api import repeated
from fleet.providers.provider import Provider, read_config
from fleet.providers.replies import Amount, Id, Label, Maybe, address, name_for, read, readable, tags_in
from fleet.providers.start import SelfRelease, start_script
from fleet.settings import Address
from fleet_node.contract.roster import DOOR_PORT
from fleet_node.contract.value import Value

_DISK_USD_PER_GB_HOUR = 0.10 / (30 * 24)
_KINDS = [(cloud, count) for cloud in ("community", "secure") for count in (1, 2, 4, 8)]
# RunPod gives no numbers, and these only steer the plan: capacity shows when a create succeeds.
_STOCK = {"low": 1, "medium": 4, "high": 16}
# Offers do not state these, so the create demands them.
_LEAST_CUDA, _LEAST_MBPS, _MOST_DISK_GB = "12.4", 100, 300
_NO_CAPACITY = ("no longer any instances available", "no instances currently available", "not have the resources")

_STOCKS = " ".join(
    f"{cloud}{count}: lowestPrice(input: {{gpuCount: {count}, secureCloud: {json.dumps(cloud == 'secure')}}})"
    " { stockStatus minMemory }"
    for cloud, count in _KINDS
)
_OFFERS = f"query {{ gpuTypes {{ id manufacturer memoryInGb securePrice communityPrice {_STOCKS} }} }}"
_BALANCE = "query { myself { clientBalance } }"
_PODS = """query { myself { pods {
    id name desiredStatus costPerHr containerDiskInGb runtime { ports { ip isIpPublic privatePort publicPort } }
} } }"""
_POD = "query ($id: String!) { pod(input: {podId: $id}) { id desiredStatus } }"
_CREATE = "mutation ($input: PodFindAndDeployOnDemandInput!) { podFindAndDeployOnDemand(input: $input) { id } }"
_TERMINATE = "mutation ($id: String!) { podTerminate(input: {podId: $id}) }"
Reply = TypeVar("Reply")


class _Camel(Value):
    model_config = ConfigDict(alias_generator=to_camel)


class _GpuType(_Camel):
    model_config = ConfigDict(extra="allow")

    id: Label
    manufacturer: Maybe[str] = None
    memory_in_gb: Amount
    secure_price: Maybe[Amount] = None
    community_price: Maybe[Amount] = None


class _Stock(_Camel):
    stock_status: str
    min_memory: Amount


class _Types(_Camel):
    gpu_types: list[Any]


class _Account(Value):
    balance: float = Field(validation_alias=AliasPath("myself", "clientBalance"))


class _Port(_Camel):
    ip: Any = None
    is_ip_public: Maybe[bool] = None
    private_port: Any = None
    public_port: Any = None


class _Pod(_Camel):
    id: Id
    name: Maybe[str] = None
    desired_status: Maybe[str] = None
    cost_per_hr: Maybe[Amount] = None
    container_disk_in_gb: Maybe[Amount] = None
    ports: Maybe[list[_Port]] = Field(default=None, validation_alias=AliasPath("runtime", "ports"))


class _Pods(Value):
    pods: list[_Pod] = Field(validation_alias=AliasPath("myself", "pods"))


class _One(Value):
    pod: _Pod | None


class _Created(Value):
    id: Id = Field(validation_alias=AliasPath("podFindAndDeployOnDemand", "id"))


def _offers(card: _GpuType) -> list[Offer]:
    prices, stocks = {"secure": card.secure_price, "community": card.community_price}, card.model_extra or {}
    return [
        Offer(
            provider="runpod",
            id=f"{cloud}/{count}/{card.id}",
            stock=_STOCK.get(stock.stock_status.lower(), 1),
            gpu_model=card.id,
            gpus=count,
            vram_mib=int(card.memory_in_gb * 1024),
            cuda_major=12,
            ram_mib=int(stock.min_memory * 1024),
            free_disk_gb=_MOST_DISK_GB,
            place=f"{cloud} cloud",
            machine_usd_per_hour=price * count,
            disk_usd_per_gb_hour=_DISK_USD_PER_GB_HOUR,
            login="ordered-key",
            has_door=True,
            ends_itself=True,
        )
        for cloud, count in _KINDS
        if (price := prices[cloud])
        for stock in readable(_Stock, [stocks.get(f"{cloud}{count}")])
    ]


def _listing(pod: _Pod) -> Listing:
    fleet_id, intent = tags_in(pod.name)

    def published(number: int, user: str | None) -> Address | None:
        ports = (port for port in pod.ports or () if port.private_port == number and port.is_ip_public)
        return next((address(port.ip, port.public_port, user) for port in ports), None)

    disk = (pod.container_disk_in_gb or 0) * _DISK_USD_PER_GB_HOUR
    return Listing(
        id=pod.id,
        fleet_id=fleet_id,
        intent=intent,
        address=published(22, "root"),
        door=published(DOOR_PORT, None),
        progress="running" if pod.ports else "pulling the image",  # desiredStatus is RUNNING from the start
        trouble="stopped" if pod.desired_status == "EXITED" else None,
        usd_per_hour=round(pod.cost_per_hr + disk, 6) if pod.cost_per_hr else None,
    )


class RunPod(Provider):
    title = "RunPod"
    default_url = "https://api.runpod.io"
    url_variables = ("RUNPOD_API_BASE_URL",)
    key_variables = ("RUNPOD_API_KEY",)
    key_help = "make one in its console, under Settings > API Keys, that may read and write"

    @classmethod
    def saved_by_own_tool(cls) -> tuple[str | None, str | None]:
        saved = read_config(Path.home() / ".runpod/config.toml", tomllib.loads)
        profile = saved["default"] if isinstance(saved.get("default"), dict) else {}
        return profile.get("api_key") or saved.get("apikey"), None  # the Python tool's, or runpodctl's

    def _ask(self, shape: type[Reply], query: str, **variables: Any) -> Reply:
        """Errors arrive with HTTP 200, and only their text says whether the call had an effect."""
        reply = read(self.title, dict, self._api.once("POST", "/graphql", {"query": query, "variables": variables}))
        if not reply.get("errors"):
            return read(self.title, shape, reply.get("data"))
        text = f"RunPod refused: {self._api.complaint(reply)}"
        if any(words in text.lower() for words in _NO_CAPACITY):
            raise OfferGone(text)
        is_certain = any(words in text.lower() for words in ("balance is too low", "unauthorized", "pod not found"))
        raise Refused(text) if is_certain else ProviderError(text)

    def offers(self) -> list[Offer]:
        cards = readable(_GpuType, repeated(lambda: self._ask(_Types, _OFFERS)).gpu_types)
        whole = (c for c in cards if "nvidia" in f"{c.manufacturer} {c.id}".lower() and "MIG" not in c.id.split())
        return [offer for card in whole for offer in _offers(card)]

    def balance_usd(self) -> float:
        return repeated(lambda: self._ask(_Account, _BALANCE)).balance

    def rent(self, order: Order) -> str:
        # RunPod gives each pod a key that works only for that pod. Its `terminateAfter` is accepted and not acted on.
        terminate = json.dumps({"query": _TERMINATE, "variables": {"id": "%s"}})
        release = SelfRelease("RUNPOD_API_KEY", "RUNPOD_POD_ID", "POST", f"{self.url}/graphql", terminate)
        script = base64.b64encode(start_script(order, release, runs_sshd=True).encode()).decode()
        offer = order.offer
        pod = {
            "name": name_for(order),
            "imageName": order.image,
            "cloudType": offer.id.partition("/")[0].upper(),
            "gpuTypeId": offer.gpu_model,
            "gpuCount": offer.gpus,
            "minMemoryInGb": offer.ram_mib // 1024,
            "minCudaVersion": _LEAST_CUDA,
            "minDownload": _LEAST_MBPS,
            "containerDiskInGb": offer.disk_gb,
            "volumeInGb": 0,
            "ports": "22/tcp" + f",{DOOR_PORT}/tcp" * order.offer.has_door,
            "supportPublicIp": True,
            "dockerArgs": f"sh -c 'echo {script} | base64 -d >/fleet-start.sh; exec sh /fleet-start.sh'",
        }
        return self._ask(_Created, _CREATE, input=pod).id

    def rentals(self) -> list[Listing]:
        pods = repeated(lambda: self._ask(_Pods, _PODS)).pods
        return [_listing(pod) for pod in pods if pod.desired_status != "TERMINATED"]

    def is_gone(self, id: str) -> bool:
        one = self._unless_unknown(_One, _POD, id)
        return one is None or one.pod is None or one.pod.desired_status == "TERMINATED"

    def release(self, id: str) -> bool:
        return self._unless_unknown(dict, _TERMINATE, id) is not None

    def _unless_unknown(self, shape: type[Reply], query: str, id: str) -> Reply | None:
        try:
            return repeated(lambda: self._ask(shape, query, id=id))
        except Refused as error:
            if "pod not found" not in str(error).lower():
                raise
            return None
