"""QuickPod. A rental is a container made from a template, behind an SSH gateway with a user and key of its own."""

import functools
import json
import re
from typing import Any, TypeVar

import platformdirs
from pydantic import AliasChoices, AliasPath, Field, SecretStr

from fleet.errors import OfferGone, ProviderError, Refused, Stillborn
from fleet.market import Listing, Offer, Order
from fleet.providers.api import Declined, repeated
from fleet.providers.provider import Provider, read_config
from fleet.providers.replies import Amount, Cards, Id, Label, Maybe, address, name_for, read, readable, tags_in
from fleet.settings import STOCK_IMAGE
from fleet_node.contract.roster import DOOR_PORT
from fleet_node.contract.value import Value

_USD_PER_GB = 4 / 1024
_PORTS_OF_A_TEMPLATE = 4
"""Allowed for SSH and for what its template publishes."""
_MAPPED_DOOR = re.compile(rf"(?<!\d){DOOR_PORT} *-> *(?:<a [^>]{{0,500}}>)?([\w.-]{{1,253}}):(\d{{1,5}})")
_JUPYTER_TEMPLATE = "c5ba2322-8786-42f8-929f-5404df5ea8d8"
# The routes that take an API key, and their twins that take the token of a console login.
_KEY_ROUTES = {"me": "/update/api/me", "pods": "/update/api/gpu_pods", "change": "/update/api"}
_TOKEN_ROUTES = {"me": "/update/auth/me", "pods": "/mypods", "change": "/update"}
Reply = TypeVar("Reply")


def _of_machine(name: str) -> Any:
    """QuickPod's two clients disagree on whether these are nested."""
    return Field(default=None, validation_alias=AliasChoices(AliasPath("_machines", name), name))


class _Offer(Value):
    id: int
    machines_id: Maybe[Id] = None
    hourly_cost: Amount
    gpu_type: Label
    num_gpus: Cards
    gpu_vram: Amount
    memory: Amount
    max_disk_size: Amount
    ports_count: Maybe[Amount] = None
    occupied: Maybe[bool] = None
    online: Maybe[bool] = _of_machine("online")
    reliability: Maybe[Amount] = _of_machine("reliability")
    listed_storage_cost: Maybe[Amount] = _of_machine("listed_storage_cost")
    max_cuda: Maybe[Amount] = _of_machine("max_cuda")
    max_duration: Maybe[Amount] = _of_machine("max_duration")
    inet_down: Maybe[Amount] = _of_machine("inet_down")
    avail_disk_space: Maybe[Amount] = _of_machine("avail_disk_space")
    geolocation: Maybe[Label] = _of_machine("geolocation")
    allow_privileged_access: Maybe[bool] = _of_machine("allow_privileged_access")


class _Template(Value):
    template_uuid: Id
    image_path: str
    is_public: Maybe[bool] = None


class _Account(Value):
    credit: float = Field(validation_alias=AliasChoices("credit", AliasPath("user", "credit")))


class _Created(Value):
    status: Maybe[str] = None
    pod_uuid: Maybe[Id] = None


class _Pod(Value):
    names: Maybe[Id] = Field(default=None, alias="Names")
    pod_uuid: Maybe[Id] = None
    altname: Maybe[str] = None
    offers_id: Maybe[Id] = None
    state: Maybe[Label] = Field(default=None, alias="State")
    intended_state: Maybe[str] = None
    destroyed: Maybe[bool] = None
    public_ipaddr: Any = Field(default=None, validation_alias=AliasChoices("public_ipaddr", "public_ipaddress"))
    open_port_start: Any = None
    port_mappings: Any = None
    ssh_private_key: Maybe[SecretStr] = None
    hourly_cost: Maybe[Amount] = None
    pod_cost: Maybe[Amount] = None


def _offer(listed: _Offer) -> Offer:
    free = listed.max_disk_size if listed.avail_disk_space is None else listed.avail_disk_space
    return Offer(
        provider="quickpod",
        id=str(listed.id),
        machine=listed.machines_id or f"offer-{listed.id}",
        gpu_model=listed.gpu_type,
        gpus=listed.num_gpus,
        vram_mib=int(listed.gpu_vram),
        cuda_major=int(listed.max_cuda or 0),
        ram_mib=int(listed.memory * 1024),
        free_disk_gb=int(min(listed.max_disk_size, free)),
        down_mbps=listed.inet_down or None,
        reliability=listed.reliability / 100 if listed.reliability else None,
        lasts_hours=listed.max_duration * 24 if listed.max_duration else None,
        place=listed.geolocation,
        machine_usd_per_hour=listed.hourly_cost,
        disk_usd_per_gb_hour=(listed.listed_storage_cost or 0) / 1024,
        usd_per_gb_in=_USD_PER_GB,
        usd_per_gb_out=_USD_PER_GB,
        min_disk_gb=30,
        login="gateway",
        has_door=(listed.ports_count or 0) > _PORTS_OF_A_TEMPLATE,
        boot_minutes=25,  # the stock templates are large
    )


def _can_be_used(listed: _Offer) -> bool:
    # On a privileged machine, other tenants hold the host's Docker socket, and so could read a node's identity.
    is_free = not listed.occupied and listed.online is not False and not listed.allow_privileged_access
    return is_free and not any(vendor in listed.gpu_type.lower() for vendor in ("amd", "radeon", "intel"))


class QuickPod(Provider):
    title = "QuickPod"
    default_url = "https://api.quickpod.org"
    url_variables = ("QUICKPOD_BASE_URL",)
    key_variables = ("QUICKPOD_API_KEY", "QUICKPOD_TOKEN")
    key_help = "make one in its console, with the scopes pods:read, pods:write, templates:read and profile:read"
    brings_ssh_key = True

    def __init__(self, url: str, key: str | None) -> None:
        super().__init__(url, key)
        self._template = functools.cache(self._find_template)

    def _headers(self, key: str) -> dict[str, str]:
        if key.startswith("qpk_"):
            return {"X-API-Key": key, "Authorization": f"ApiKey {key}"}
        return super()._headers(key)

    @property
    def _routes(self) -> dict[str, str]:
        return _KEY_ROUTES if (self._key or "").startswith("qpk_") else _TOKEN_ROUTES

    @classmethod
    def saved_by_own_tool(cls) -> tuple[str | None, str | None]:
        saved = read_config(platformdirs.user_config_path("quickpod-cli") / "config.json", json.loads)
        return saved.get("token"), saved.get("base_url")

    def _get_all(self, path: str, shape: type[list[Reply]]) -> list[Reply]:
        """An empty list may be spelt `null`."""

        def get() -> list[Reply]:
            reply = self._api.once("GET", path)
            return [] if reply is None else read(self.title, shape, reply)

        return repeated(get)

    def offers(self) -> list[Offer]:
        return [_offer(one) for one in readable(_Offer, self._get_all("/rentable", list[Any])) if _can_be_used(one)]

    def balance_usd(self) -> float:
        return repeated(lambda: read(self.title, _Account, self._api.once("GET", self._routes["me"]))).credit

    def check_image(self, image: str) -> None:
        self._template(image)

    def _find_template(self, image: str) -> str:
        """A create cannot name an image, and an API key cannot make a template."""
        is_stock = image == STOCK_IMAGE
        templates = [*readable(_Template, self._get_all("/public_templates" if is_stock else "/templates", list[Any]))]
        if is_stock:
            ours = [one for one in templates if one.image_path.removeprefix("docker.io/").startswith("quickpod/")]
            fitting = [one for one in templates if one.template_uuid == _JUPYTER_TEMPLATE]
            fitting += [one for one in ours if "cuda" in one.image_path.lower()]
        else:  # the list holds strangers' public templates too, and their start scripts could do anything
            fitting = [one for one in templates if one.image_path == image and not one.is_public]
        if not fitting:
            lack = "lists no stock CUDA template" if is_stock else f"has no private template of yours for {image}"
            raise Refused(f"QuickPod {lack}; make one in its console, and give its image to --base-image or --image")
        return fitting[0].template_uuid

    def rent(self, order: Order) -> str:
        body = {
            "offers_id": int(order.offer.id),
            "template_uuid": self._template(order.image),
            "disk_size": str(order.offer.disk_gb),
            "altname": name_for(order),
            "docker_options": f"-p {DOOR_PORT}:{DOOR_PORT}" if order.offer.has_door else "",
        }
        try:
            reply = self._api.once("POST", f"{self._routes['change']}/createpod", body)
        except Declined as error:
            if error.status in (406, 409):
                raise OfferGone(str(error)) from None
            raise
        created = read(self.title, _Created, reply)
        if created.status == "success" and created.pod_uuid:
            return created.pod_uuid
        problem = f"QuickPod did not confirm the pod: {self._api.complaint(reply)}"
        raise Stillborn(problem, created.pod_uuid) if created.pod_uuid else ProviderError(problem)

    def rentals(self) -> list[Listing]:
        return [self._listing(pod) for pod in self._get_all(self._routes["pods"], list[_Pod]) if not pod.destroyed]

    def _listing(self, pod: _Pod) -> Listing:
        if (id := pod.names or pod.pod_uuid) is None:
            raise ProviderError("QuickPod lists a pod without its UUID")
        fleet_id, intent = tags_in(pod.altname)
        mapped = _MAPPED_DOOR.search(str(pod.port_mappings))
        is_stopped = pod.state == "exited" or pod.intended_state in ("exited", "stopped")
        return Listing(
            id=id,
            offer_id=pod.offers_id,
            fleet_id=fleet_id,
            intent=intent,
            address=address(pod.public_ipaddr, pod.open_port_start, id) if pod.state == "running" else None,
            door=address(mapped[1], mapped[2], None) if mapped else None,
            private_key=pod.ssh_private_key,
            progress=self._api.without_secrets(pod.state or "pulling the image"),
            trouble="stopped" if is_stopped else None,
            usd_per_hour=pod.hourly_cost or None,
            charged_usd=pod.pod_cost or None,
        )

    def is_gone(self, id: str) -> bool:
        return all(listing.id != id for listing in self.rentals())  # there is no route for one pod

    def release(self, id: str) -> bool:
        try:  # a stopped pod would go on paying for its disk
            repeated(lambda: self._api.once("GET", f"{self._routes['change']}/destroypod", params={"pod_uuid": id}))
        except Declined as error:
            if error.status != 403 or "this pod" not in str(error):
                raise
            return False
        return True
