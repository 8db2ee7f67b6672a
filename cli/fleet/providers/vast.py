"""Vast.ai. A rental is a container on part of a machine, and one machine's offers overlap."""

import json
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, AliasPath, Field

from fleet.errors import OfferGone, ProviderError, Refused, Stillborn
from fleet.market import Listing, Offer, Order
from fleet.providers.api import Declined, repeated
from fleet.providers.provider import Provider, config_folder, read_config
from fleet.providers.replies import Amount, Cards, Id, Label, Maybe, address, name_for, read, readable, tags_in
from fleet.providers.start import SelfRelease, start_script
from fleet_node.contract.roster import DOOR_PORT
from fleet_node.contract.value import Value

_HOURS_A_MONTH = 30 * 24
_MAX_SEARCHES = 40  # searches have a daily quota
_MAX_PAGES = 1000
_SEARCH = {
    "type": "on-demand",
    "verified": {"eq": True},
    "external": {"eq": False},
    "rentable": {"eq": True},
    "rented": {"eq": False},
    "direct_port_count": {"gte": 1},
    "order": [["dph_total", "asc"]],
    "allocated_storage": 5.0,
    "limit": 5000,
}


class _Offer(Value):
    id: Id
    machine_id: Id
    gpu_name: Label
    gpu_arch: Maybe[str] = None
    cpu_arch: Maybe[str] = None
    num_gpus: Cards
    gpu_ram: Amount
    compute_cap: Maybe[Amount] = None
    cuda_max_good: Maybe[Amount] = None
    cpu_ram: Amount
    disk_space: Amount
    dph_base: Maybe[Amount] = None
    dph_total: Amount
    storage_cost: Amount
    inet_down_cost: Maybe[Amount] = None
    inet_up_cost: Maybe[Amount] = None
    direct_port_count: Maybe[Amount] = None
    inet_down: Maybe[Amount] = None
    reliability: Maybe[Amount] = Field(default=None, validation_alias=AliasChoices("reliability", "reliability2"))
    duration: Maybe[Amount] = None
    geolocation: Maybe[Label] = None


class _Found(Value):
    offers: list[Any]


class _Account(Value):
    credit: float


class _Outcome(Value):
    success: bool
    error: Maybe[str] = None
    new_contract: Maybe[Id] = None


class _Instance(Value):
    id: Id
    label: Maybe[str] = None
    actual_status: Maybe[str] = None
    intended_status: Maybe[str] = None
    status_msg: Maybe[str] = None
    public_ipaddr: Any = None
    port: Any = Field(default=None, validation_alias=AliasPath("ports", "22/tcp", 0, "HostPort"))
    door_port: Any = Field(default=None, validation_alias=AliasPath("ports", f"{DOOR_PORT}/tcp", 0, "HostPort"))
    dph_total: Maybe[Amount] = None


class _Page(Value):
    success: bool = True
    instances: list[_Instance]
    next_token: str | None = None


class _One(Value):
    instances: dict[str, Any] | None


def _offer(listed: _Offer) -> Offer:
    return Offer(
        provider="vast",
        id=listed.id,
        machine=listed.machine_id,
        gpu_model=listed.gpu_name,
        gpus=listed.num_gpus,
        vram_mib=int(listed.gpu_ram),
        capability=listed.compute_cap / 100 if listed.compute_cap else None,
        cuda_major=int(listed.cuda_max_good or 0),
        ram_mib=int(listed.cpu_ram),
        free_disk_gb=int(listed.disk_space),
        down_mbps=listed.inet_down or None,
        reliability=listed.reliability or None,
        lasts_hours=listed.duration / 3600 if listed.duration else None,
        place=listed.geolocation and listed.geolocation.strip(", "),
        machine_usd_per_hour=listed.dph_base or listed.dph_total,
        disk_usd_per_gb_hour=listed.storage_cost / _HOURS_A_MONTH,
        usd_per_gb_in=listed.inet_down_cost or 0,
        usd_per_gb_out=listed.inet_up_cost or 0,
        login="ordered-key",
        has_door=(listed.direct_port_count or 0) > 1,
        ends_itself=True,
    )


class Vast(Provider):
    title = "Vast.ai"
    default_url = "https://console.vast.ai"
    url_variables = ("VAST_URL",)
    key_variables = ("VAST_API_KEY",)
    key_help = "make one in its console, on the Keys page"

    @classmethod
    def saved_by_own_tool(cls) -> tuple[str | None, str | None]:
        paths = (config_folder() / "vastai/vast_api_key", Path.home() / ".vast_api_key")
        keys = (read_config(path, lambda text: {"key": text.strip()}).get("key") for path in paths)
        return next(filter(None, keys), None), None

    def offers(self) -> list[Offer]:
        """A search has no pages and may return fewer than were asked for, so the next starts at the last price."""
        found: dict[str, _Offer] = {}
        longest = 0
        for _ in range(_MAX_SEARCHES):
            items = self._search(max((one.dph_total for one in found.values()), default=0))
            new = {one.id: one for one in readable(_Offer, items) if one.id not in found}
            found |= new
            if not new or len(items) < longest:
                break
            longest = len(items)
        usable = (one for one in found.values() if one.gpu_arch in (None, "nvidia") and one.cpu_arch in (None, "amd64"))
        return [_offer(one) for one in usable]

    def _search(self, least_usd: float) -> list[Any]:
        query = _SEARCH | {"dph_total": {"gte": least_usd}}
        return repeated(lambda: read(self.title, _Found, self._api.once("POST", "/api/v0/bundles/", query))).offers

    def balance_usd(self) -> float:
        path = "/api/v0/users/current"
        return repeated(lambda: read(self.title, _Account, self._api.once("GET", path, follow_redirects=True))).credit

    def _change(self, method: str, path: str, body: Any) -> tuple[_Outcome, ProviderError]:
        """The outcome, and the error to raise if it is a failure. One may come with any HTTP status."""
        try:
            reply = self._api.once(method, path, body)
        except Declined as error:
            said = error.reply if isinstance(error.reply, dict) else {}
            return read(self.title, _Outcome, said | {"success": False}), error
        return read(self.title, _Outcome, reply), ProviderError(f"Vast.ai refused: {self._api.complaint(reply)}")

    def rent(self, order: Order) -> str:
        # Vast.ai gives each instance a key that works only for that instance.
        release = SelfRelease("CONTAINER_API_KEY", "CONTAINER_ID", "DELETE", f"{self.url}/api/v0/instances/%s/", "{}")
        body = {
            "client_id": "me",
            "image": order.image,
            "disk": order.offer.disk_gb,
            "label": name_for(order),
            "runtype": "ssh_direc ssh_proxy",
            "onstart": start_script(order, release, runs_sshd=False),
            "env": {f"-p {DOOR_PORT}:{DOOR_PORT}": "1"} if order.offer.has_door else {},
            "cancel_unavail": True,  # or a taken offer becomes a stopped instance, which pays for its disk
        }
        outcome, error = self._change("PUT", f"/api/v0/asks/{order.offer.id}/", body)
        if outcome.new_contract:
            if outcome.success:
                return outcome.new_contract
            raise Stillborn(str(error), outcome.new_contract)
        if "no_such_ask" in str(error) or (isinstance(error, Declined) and error.status == 410):
            raise OfferGone(str(error))
        raise Refused(str(error)) if outcome.error in ("insufficient_credit", "invalid_args") else error

    def rentals(self) -> list[Listing]:
        instances: list[_Instance] = []
        query = {"select_filters": "{}", "order_by": json.dumps([{"col": "id", "dir": "asc"}]), "limit": "25"}
        for _ in range(_MAX_PAGES):
            page = repeated(lambda: self._page(query))
            instances += page.instances
            if not page.next_token:
                return [self._listing(instance) for instance in instances]
            query["after_token"] = page.next_token
        raise ProviderError("Vast.ai's list of instances does not end")

    def _page(self, query: dict[str, str]) -> _Page:
        page = read(self.title, _Page, reply := self._api.once("GET", "/api/v1/instances/", params=query))
        if not page.success:
            raise ProviderError(f"Vast.ai did not list the instances: {self._api.complaint(reply)}")
        return page

    def _listing(self, instance: _Instance) -> Listing:
        fleet_id, intent = tags_in(instance.label)
        is_running = instance.actual_status == "running"
        return Listing(
            id=instance.id,
            fleet_id=fleet_id,
            intent=intent,
            address=address(instance.public_ipaddr, instance.port, "root") if is_running else None,
            door=address(instance.public_ipaddr, instance.door_port, None),
            progress=self._api.without_secrets(instance.status_msg or instance.actual_status or ""),
            trouble="stopped" if instance.actual_status == "exited" or instance.intended_status == "stopped" else None,
            usd_per_hour=instance.dph_total or None,
        )

    def is_gone(self, id: str) -> bool:
        path = f"/api/v0/instances/{id}/"
        try:
            one = repeated(lambda: read(self.title, _One, self._api.once("GET", path, params={"owner": "me"})))
        except Declined as error:
            if error.status != 404:
                raise
            return True
        return one.instances is None

    def release(self, id: str) -> bool:
        def destroy() -> bool:
            outcome, error = self._change("DELETE", f"/api/v0/instances/{id}/", {})
            if not outcome.success and outcome.error != "no_such_instance":
                raise error
            return outcome.success

        return repeated(destroy)
