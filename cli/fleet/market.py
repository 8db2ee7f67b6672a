"""The frozen values of renting: what a marketplace offers, what fleet orders, and what it then holds."""

from typing import Literal

from pydantic import SecretStr

from fleet.settings import Address
from fleet_node.contract.value import Value


class Offer(Value):
    """What a provider does not state is None."""

    provider: str
    id: str
    machine: str | None = None
    """None where the provider picks the machine."""
    stock: int = 1
    """How many times it can be rented."""
    gpu_model: str
    gpus: int
    vram_mib: int
    capability: float | None = None
    cuda_major: int
    ram_mib: int
    free_disk_gb: int
    down_mbps: float | None = None
    reliability: float | None = None
    """From 0 to 1."""
    lasts_hours: float | None = None
    place: str | None = None

    machine_usd_per_hour: float
    disk_usd_per_gb_hour: float
    usd_per_gb_in: float = 0.0
    usd_per_gb_out: float = 0.0
    min_minutes: int = 0
    min_disk_gb: int = 0

    login: Literal["account-key", "ordered-key", "gateway"] = "account-key"
    """A gateway takes the rental's own key, one connection at a time, and forwards no port."""
    has_door: bool = False
    """It can map a public port to the swarm's."""
    boot_minutes: int = 15
    ends_itself: bool = False
    """It runs the backstop."""

    # What fleet would use of it.
    disk_gb: int = 0
    download_gb: float = 0.0
    upload_gb_per_hour: float = 0.0

    @property
    def usd_per_hour(self) -> float:
        return round(self.machine_usd_per_hour + self.disk_gb * self.disk_usd_per_gb_hour, 6)

    @property
    def machine_key(self) -> str | None:
        return self.machine and f"{self.provider}/{self.machine}"

    def traffic_usd(self, hours: float) -> float:
        return self.download_gb * self.usd_per_gb_in + hours * self.upload_gb_per_hour * self.usd_per_gb_out

    def usd_for(self, hours: float) -> float:
        """All that a rental of this length is expected to cost."""
        return max(hours, self.min_minutes / 60) * self.usd_per_hour + self.traffic_usd(hours)


class Order(Value):
    offer: Offer
    image: str
    fleet_id: str
    intent: str
    public_key: str


class Listing(Value):
    """A rental as its provider shows it."""

    id: str
    fleet_id: str | None
    intent: str | None
    progress: str
    offer_id: str | None = None
    """Only where a rental can be listed without its tags."""
    address: Address | None = None
    door: Address | None = None
    private_key: SecretStr | None = None
    trouble: Literal["stopped", "no-ssh"] | None = None
    usd_per_hour: float | None = None
    charged_usd: float | None = None


class Work(Value):
    """What one placement of a node was last seen to have done."""

    step: int
    tokens: int
    """Sampled since it was placed."""
    run: str | None = None


class Rental(Value):
    """It is stored before the provider is called, and has no `id` until the provider has given one."""

    intent: str
    offer: Offer
    account: str
    """A digest of the API key that rented it. Under another key, its absence proves nothing."""
    created_at: float
    id: str | None = None
    acknowledged: bool = False
    """The provider has listed it or accepted its release, so from now on its absence means that it is gone."""
    progress: str = ""
    trouble: Literal["stopped", "no-ssh"] | None = None
    listed_usd_per_hour: float | None = None
    charged_usd: float | None = None
    charged_at: float | None = None
    work: dict[str, Work] = {}
    """By `Node.placement_name`."""
    ended_at: float | None = None
    host: str | None = None
    """What it was called, once it has ended."""

    @property
    def usd_per_hour(self) -> float:
        return self.listed_usd_per_hour or self.offer.usd_per_hour

    def usd_spent(self, now: float) -> float:
        """The provider's last figure carried forward at the hourly price, or else an estimate with traffic."""
        if self.ended_at and not self.id:  # the provider never made it
            return 0.0
        hours = max(0.0, (self.ended_at or now) - (self.charged_at or self.created_at)) / 3600
        beside = self.offer.traffic_usd(hours) if self.charged_usd is None else self.charged_usd
        return max(beside + hours * self.usd_per_hour, self.offer.min_minutes / 60 * self.usd_per_hour)


class BadMachine(Value):
    name: str
    """An offer's `machine_key`."""
    image: str
    """The fault may have been the image's, so the machine is not held to be bad with another."""
    at: float
    problem: str
