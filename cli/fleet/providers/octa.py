"""OctaSpace. A rental is a container on a whole machine, and it has no name: the tags travel in its variables."""

import contextlib
import re
from typing import Annotated, Any, Self, TypeVar

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from fleet.assets import digest
from fleet.errors import ProviderError
from fleet.model import Listing, Offer
from fleet.providers.octa_api import NotFound, OctaApi, credentials
from fleet.settings import Address
from fleet_node.contract.value import Count, Value

_MICRO = 1e-6
_FLEET_TAG, _INTENT_TAG = "FLEET_ID", "FLEET_INTENT"
_Number = Annotated[float, BeforeValidator(lambda value: 0 if value in (None, "", "null") else value), Field(ge=0)]
_Uuid = Annotated[str, Field(pattern=r"^[A-Za-z0-9-]{1,64}$")]
Reply = TypeVar("Reply")


class _Gpu(Value):
    model: str = Field(max_length=200)
    mem_total_mb: _Number


class _Machine(Value):
    node_number: str = Field(max_length=64)
    gpus: list[_Gpu] = Field(min_length=1, max_length=64)
    gpu_vendor: str | None = None
    cuda_version: _Number = 0
    arch: str = "x86_64"
    memory: _Number
    disk: _Number
    base_price: Count
    storage_price: Count
    min_rent_minutes: _Number = 0


class _Created(Value):
    uuid: _Uuid


class _Session(_Created):
    node_number: str | None = None
    status: str | None = None
    progress: str | None = None
    envs: dict[str, Any] | None = None
    ssh: dict[str, Any] | None = None
    charge_amount: float | None = None


class _Balance(Value):
    balance: int
    decimals: int = Field(ge=0, le=18)


def _read(shape: type[Reply], reply: Any) -> Reply:
    try:
        return TypeAdapter(shape).validate_python(reply)
    except ValidationError as error:
        first = error.errors()[0]
        # Not chained: pydantic's own message quotes the reply, which holds credentials.
        raise ProviderError(f"OctaSpace's reply is not as expected at {first['loc']}: {first['msg']}") from None


def _machine_id(node_number: str) -> str:
    """OctaSpace compares these without case, dashes or spaces, and reads O as 0, and I and L as 1."""
    plain = re.sub(r"[-\s]", "", node_number.upper()).translate(str.maketrans("OIL", "011"))
    return "-".join(plain[start : start + 4] for start in range(0, len(plain), 4))


def _offer(machine: _Machine) -> Offer:
    smallest = min(machine.gpus, key=lambda gpu: gpu.mem_total_mb)
    return Offer(
        provider="octa",
        id=_machine_id(machine.node_number),
        gpu_model=smallest.model,
        gpus=len(machine.gpus),
        vram_mib=int(smallest.mem_total_mb),
        cuda_major=int(machine.cuda_version),
        ram_mib=int(machine.memory / 2**20),
        free_disk_gb=int(machine.disk / 2**30),
        machine_usd_per_hour=machine.base_price * _MICRO,
        disk_usd_per_gb_hour=machine.storage_price * _MICRO,
        min_minutes=int(machine.min_rent_minutes),
    )


def _address(session: _Session) -> Address | None:
    if session.status == "ready":
        for way in ("direct", "proxy"):
            with contextlib.suppress(ValidationError):
                return Address.model_validate((session.ssh or {}).get(way))
    return None


def _listing(session: _Session) -> Listing:
    tags = {name: value for name, value in (session.envs or {}).items() if isinstance(value, str)}
    address = _address(session)
    without_ssh = session.status == "ready" and address is None
    return Listing(
        id=session.uuid,
        offer_id=session.node_number and _machine_id(session.node_number),
        fleet_id=tags.get(_FLEET_TAG),
        intent=tags.get(_INTENT_TAG),
        address=address,
        progress="ready without SSH; is an SSH key set on the account?"
        if without_ssh
        else (session.progress or "")[:200],
        charged_usd=None if session.charge_amount is None else session.charge_amount * _MICRO,
    )


class Octa:
    def __init__(self, url: str, key: str) -> None:
        self._api = OctaApi(url, key)
        self.account = digest(key)

    @classmethod
    def from_environment(cls) -> Self:
        return cls(*credentials())

    def offers(self) -> list[Offer]:
        offers = {}
        for item in _read(list[Any], self._api.repeatable("GET", "/services/compute")):
            with contextlib.suppress(ValidationError):  # one odd machine must not hide the market
                machine = _Machine.model_validate(item)
                if (machine.gpu_vendor or "").lower() == "nvidia" and machine.arch == "x86_64":
                    offer = _offer(machine)
                    offers[offer.id] = offer
        return list(offers.values())

    def balance_usd(self) -> float:
        reply = _read(_Balance, self._api.repeatable("GET", "/accounts/balance"))
        return reply.balance / 10.0**reply.decimals

    def rent(self, offer: Offer, image: str, fleet_id: str, intent: str) -> str:
        order = {
            "node_number": offer.id,
            "image": image,
            "disk_size": offer.disk_gb,
            "entrypoint": "sleep infinity",
            "ssh": True,
            "fm": False,  # a web file manager without a login
            "envs": {_FLEET_TAG: fleet_id, _INTENT_TAG: intent},
        }
        return _read(_Created, self._api.once("POST", "/services/compute", order)).uuid

    def rentals(self) -> list[Listing]:
        items = _read(list[dict[str, Any]], self._api.repeatable("GET", "/sessions"))
        return [_listing(_read(_Session, item)) for item in items if item.get("service", "compute") == "compute"]

    def is_gone(self, id: str) -> bool:
        return not self._is_known("GET", f"/services/{id}/info")

    def release(self, id: str) -> bool:
        return self._is_known("POST", f"/services/{id}/stop")

    def _is_known(self, method: str, path: str) -> bool:
        try:
            self._api.repeatable(method, path)
        except NotFound:
            return False
        return True
