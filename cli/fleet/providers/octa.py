"""OctaSpace. A rental is a container on a whole machine, and it has no name: the tags travel in its variables."""

import re
from typing import Any, TypeVar

import yaml
from pydantic import AliasPath, Field

from fleet.errors import OfferGone
from fleet.market import Listing, Offer, Order
from fleet.providers.api import Declined, repeated
from fleet.providers.provider import Provider, config_folder, read_config
from fleet.providers.replies import Amount, Id, Label, Maybe, address, read, readable
from fleet_node.contract.roster import DOOR_PORT
from fleet_node.contract.value import Count, Value

_MICRO = 1e-6
_FLEET_TAG, _INTENT_TAG = "FLEET_ID", "FLEET_INTENT"
Reply = TypeVar("Reply")


class _Gpu(Value):
    model: Label
    mem_total_mb: Amount


class _Record(Value):
    uptime: Maybe[Amount] = None
    stability: Maybe[Amount] = None


class _Machine(Value):
    node_number: str = Field(max_length=64)
    gpus: list[_Gpu] = Field(min_length=1, max_length=64)
    gpu_vendor: Maybe[str] = None
    cuda_version: Maybe[Amount] = None
    arch: str = "x86_64"
    memory: Amount
    disk: Amount
    free_ports: Maybe[Amount] = None
    base_price: Count
    storage_price: Count
    traffic_price: Maybe[Amount] = None
    min_rent_minutes: Maybe[Amount] = None
    net_down_mbps: Maybe[Amount] = None
    reliability: Maybe[_Record] = None
    country: Maybe[Label] = None


class _Created(Value):
    uuid: Id


class _Login(Value):
    host: Any = None
    port: Any = None
    user: Any = None


class _Ssh(Value):
    direct: Maybe[_Login] = None
    proxy: Maybe[_Login] = None


class _Session(_Created):
    service: str = "compute"
    node_number: Maybe[str] = None
    status: Maybe[str] = None
    progress: Maybe[str] = None
    envs: Maybe[dict[str, Maybe[Label]]] = None
    ssh: Maybe[_Ssh] = None
    public_ip: Any = None
    door_port: Any = Field(default=None, validation_alias=AliasPath("ports", str(DOOR_PORT)))
    charge_amount: Maybe[Amount] = None


class _Balance(Value):
    balance: int
    decimals: int = Field(ge=0, le=18)


def _machine_id(node_number: str) -> str:
    """OctaSpace compares these without case, dashes or spaces, and reads O as 0, and I and L as 1."""
    plain = re.sub(r"[-\s]", "", node_number.upper()).translate(str.maketrans("OIL", "011"))
    return "-".join(plain[start : start + 4] for start in range(0, len(plain), 4))


def _offer(machine: _Machine) -> Offer:
    smallest = min(machine.gpus, key=lambda gpu: gpu.mem_total_mb)
    record = machine.reliability or _Record()
    traffic = (machine.traffic_price or 0) * _MICRO  # which direction counts is not documented, so both do
    return Offer(
        provider="octa",
        id=_machine_id(machine.node_number),
        machine=_machine_id(machine.node_number),
        gpu_model=smallest.model,
        gpus=len(machine.gpus),
        vram_mib=int(smallest.mem_total_mb),
        cuda_major=int(machine.cuda_version or 0),
        ram_mib=int(machine.memory / 2**20),
        free_disk_gb=int(machine.disk / 2**30),
        down_mbps=machine.net_down_mbps or None,
        reliability=min((score / 100 for score in (record.uptime, record.stability) if score), default=None),
        place=machine.country,
        machine_usd_per_hour=machine.base_price * _MICRO,
        disk_usd_per_gb_hour=machine.storage_price * _MICRO,
        usd_per_gb_in=traffic,
        usd_per_gb_out=traffic,
        min_minutes=int(machine.min_rent_minutes or 0),
        has_door=(machine.free_ports or 0) > 1,  # SSH takes the first
    )


class Octa(Provider):
    title = "OctaSpace"
    default_url = "https://api.octa.space"
    url_variables = ("OCTA_API_URL", "OCTA_BASE_URL")
    key_variables = ("OCTA_API_KEY",)
    key_prefix = "octa_ak_"
    key_help = "make one in its console, under Account > Credentials > API Keys"
    ssh_key_help = "add this public key to your account in OctaSpace's console"

    def _headers(self, key: str) -> dict[str, str]:
        return super()._headers(key) | {"X-OCTA-APP": "swarm-fleet"}

    @classmethod
    def saved_by_own_tool(cls) -> tuple[str | None, str | None]:
        for name in ("next.yaml", "config.yaml"):
            saved = read_config(config_folder() / "octa" / name, yaml.safe_load)
            if str(saved.get("api_key")).startswith(cls.key_prefix):  # the current API refuses older tokens
                return saved["api_key"], saved.get("api_url")
        return None, None

    def _get(self, path: str, shape: type[Reply]) -> Reply:
        return repeated(lambda: read(self.title, shape, self._api.once("GET", path)))

    def offers(self) -> list[Offer]:
        machines = readable(_Machine, self._get("/services/compute", list[Any]))
        return [_offer(m) for m in machines if (m.gpu_vendor or "").lower() == "nvidia" and m.arch == "x86_64"]

    def balance_usd(self) -> float:
        reply = self._get("/accounts/balance", _Balance)
        return reply.balance / 10.0**reply.decimals

    def rent(self, order: Order) -> str:
        body = {
            "node_number": order.offer.id,
            "image": order.image,
            "disk_size": order.offer.disk_gb,
            "entrypoint": "sleep infinity",
            "ssh": True,
            "fm": False,  # a web file manager without a login
            "envs": {_FLEET_TAG: order.fleet_id, _INTENT_TAG: order.intent},
            **({"ports": [DOOR_PORT]} if order.offer.has_door else {}),
        }
        try:
            return read(self.title, _Created, self._api.once("POST", "/services/compute", body)).uuid
        except Declined as error:
            if "not available" in str(error).lower():  # only the text tells a taken machine from an empty account
                raise OfferGone(str(error)) from None
            raise

    def rentals(self) -> list[Listing]:
        return [self._listing(one) for one in self._get("/sessions", list[_Session]) if one.service == "compute"]

    def _listing(self, session: _Session) -> Listing:
        tags, ssh, is_ready = session.envs or {}, session.ssh or _Ssh(), session.status == "ready"
        logins = [address(one.host, one.port, one.user) for one in (ssh.direct, ssh.proxy) if one and is_ready]
        found = next(filter(None, logins), None)
        return Listing(
            id=session.uuid,
            offer_id=session.node_number and _machine_id(session.node_number),
            fleet_id=tags.get(_FLEET_TAG),
            intent=tags.get(_INTENT_TAG),
            address=found,
            door=address(session.public_ip, session.door_port, None),
            progress=self._api.without_secrets(session.progress or ""),
            trouble="no-ssh" if is_ready and not found else None,
            charged_usd=session.charge_amount * _MICRO if session.charge_amount else None,
        )

    def is_gone(self, id: str) -> bool:
        return not self._is_known("GET", f"/services/{id}/info")

    def release(self, id: str) -> bool:
        return self._is_known("POST", f"/services/{id}/stop")

    def _is_known(self, method: str, path: str) -> bool:
        try:
            repeated(lambda: self._api.once(method, path))
        except Declined as error:
            if error.status != 404:
                raise
            return False
        return True
