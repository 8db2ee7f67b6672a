"""The options of `fleet up`: one definition for flags, fleet.yaml and the store."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from fleet import task_names, units
from fleet.environment import MARKETS
from fleet.errors import unknown
from fleet.workload import IMAGE, Workload
from fleet_node.contract.catalogue import entry_of
from fleet_node.contract.spec import Lora, Training
from fleet_node.contract.value import Value

QUANTS = ("F16", "Q3_K_M", "Q4_K_M", "Q5_K_M", "Q6_K")
MOST_HOSTS, MOST_NODES_A_GPU = 1024, 16
STOCK_IMAGE = "ubuntu:24.04"
_OTHER_SPELLINGS = {"octaspace": "octa", "vastai": "vast"}
_HOST = re.compile(
    r"(?:ssh://)?(?:(?P<user>\w[\w.-]*)@)?(?:\[(?P<v6>[0-9a-fA-F:.]+)\]|(?P<name>\w[\w.-]*))(?::(?P<port>\d{1,5}))?",
    re.ASCII,
)


class Address(Value):
    """Safe on a command line, wherever it came from. What is left out comes from the user's SSH configuration."""

    host: str = Field(pattern=r"^[A-Za-z0-9_:][A-Za-z0-9_.:-]{0,252}$")
    user: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$")
    port: int | None = Field(default=None, ge=1, le=65535)

    @classmethod
    def parse(cls, text: str) -> "Address":
        match = _HOST.fullmatch(text)
        if not match or not 0 < int(match["port"] or 22) < 65536:
            raise ValueError("expected user@address:port, or an alias from ~/.ssh/config")
        return cls(host=match["v6"] or match["name"], user=match["user"], port=match["port"])


class Login(Value):
    """What an inventory says of one host."""

    address: Address
    key: Path | None = None


def _from_text(parse: Callable[[str], Any]) -> BeforeValidator:
    return BeforeValidator(lambda value: parse(value) if isinstance(value, str) else value)


def _words(value: Any) -> Any:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise ValueError("expected a value or a list of values")
    return [word.strip() for item in items for word in item.split(",") if word.strip()]


def provider_name(word: str, choices: Sequence[str]) -> str:
    name = re.sub(r"[-_. ]", "", word.lower())
    if (name := _OTHER_SPELLINGS.get(name, name)) not in choices:
        raise ValueError(unknown(name, choices))
    return name


def _providers(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(provider_name(word, ["local", "ssh", *MARKETS, "any"]) for word in words))


def _hosts(words: tuple[str, ...]) -> tuple[str, ...]:
    if len(words) > MOST_HOSTS:
        raise ValueError(f"a fleet takes at most {MOST_HOSTS} hosts")
    for word in words:
        Address.parse(word)
        if word == "local":
            raise ValueError("this machine joins with --provider local")
    return tuple(dict.fromkeys(words))


def _quants(words: tuple[str, ...]) -> tuple[str, ...]:
    names = [word.upper().replace("-", "_") for word in words]
    for name in set(names) - {*QUANTS, "ALL"}:
        raise ValueError(unknown(name, [*QUANTS, "all"]))
    if not names:
        raise ValueError(f"expected some of {', '.join(QUANTS)}")
    return QUANTS if "ALL" in names else tuple(dict.fromkeys(names))


def _repository(name: str) -> str:
    name = name.removeprefix("https://").removeprefix("huggingface.co/").rstrip("/")
    if not re.fullmatch(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", name, re.ASCII) or re.search(r"--|\.\.", name):
        raise ValueError("expected a repository on the Hugging Face Hub, such as me/my-model")
    return name


def _folder_or_repository(name: str) -> str:
    path = Path(name).expanduser()
    return str(path.resolve()) if name.startswith((".", "/", "~")) or path.is_dir() else name


def _nodes_per_gpu(value: Any) -> int | str:
    if (text := str(value).lower()) != "max" and not (text.isdecimal() and 1 <= int(text) <= MOST_NODES_A_GPU):
        raise ValueError(f"expected a number from 1 to {MOST_NODES_A_GPU}, or max")
    return text if text == "max" else int(text)


def _limit(text: str) -> float | str:
    return "forever" if text.lower() == "forever" else units.parse_seconds(text)


_Lower = _from_text(str.lower)
_File = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
_Count = Annotated[int, Field(ge=0, le=1024)]
_Mib = Annotated[int, _from_text(units.parse_mib), Field(ge=0)]
_Usd = Annotated[float, _from_text(units.parse_usd), Field(gt=0)]


class TrainOptions(Value):
    """Under the names of trl's GRPOConfig and peft's LoraConfig. What is left out comes from the task."""

    model_config = ConfigDict(extra="forbid")

    learning_rate: float | None = Field(default=None, gt=0, le=1)
    temperature: float | None = Field(default=None, gt=0, le=10)
    max_grad_norm: float | None = Field(default=None, gt=0)
    num_generations: int | None = Field(default=None, ge=2, le=64)
    max_prompt_length: int | None = Field(default=None, ge=1, le=131072)
    max_completion_length: int | None = Field(default=None, ge=1, le=131072)
    eval_steps: int | None = Field(default=None, ge=1, le=10**6)
    r: int | None = Field(default=None, ge=1, le=1024)
    lora_alpha: int | None = Field(default=None, ge=1, le=4096)

    @property
    def lora(self) -> Lora:
        return Lora(**self.model_dump(include=set(Lora.model_fields), exclude_none=True))

    def for_task(self, task: str) -> Training:
        return entry_of(task).training.but(**self.model_dump(include=set(Training.model_fields), exclude_none=True))


class Settings(Value):
    model_config = ConfigDict(extra="forbid", validate_by_name=True, serialize_by_alias=True)

    provider: Annotated[tuple[str, ...], BeforeValidator(_words), AfterValidator(_providers)] = ()
    host: Annotated[tuple[str, ...], BeforeValidator(_words), AfterValidator(_hosts)] = ()
    logins: dict[str, Login] = {}
    """By name, for those of `host` that came from an inventory or an ssh command."""
    ssh_key: _File | None = None
    playbook: _File | None = None
    gpus: _Count | None = None
    nodes: _Count | None = None
    nodes_per_gpu: Annotated[int | Literal["max"], BeforeValidator(_nodes_per_gpu)] = 1
    gpu: str | None = None
    min_vram: _Mib = 0
    reserve_vram: _Mib = 0
    max_price: _Usd | None = None
    budget: _Usd | None = None
    time_limit: Annotated[float | Literal["forever"], _from_text(_limit)] | None = Field(default=None, alias="for")
    backup_bandwidth: Annotated[int, _from_text(units.parse_mib_a_second), Field(ge=1)] = 4
    steps: int | None = Field(default=None, ge=1, le=10**9)
    task: Annotated[str, AfterValidator(lambda text: str(task_names.read(text)))] | None = None
    model: Annotated[str, AfterValidator(_folder_or_repository)] | None = None
    push: Annotated[str, AfterValidator(_repository)] | None = None
    quant: Annotated[tuple[str, ...], BeforeValidator(_words), AfterValidator(_quants)] = ("Q4_K_M",)
    wandb: Annotated[str, Field(pattern=r"^[^/\\#?%:]{1,128}$")] | None = None
    train: TrainOptions = TrainOptions()
    workload: Workload | None = None
    device: Annotated[Literal["auto", "cpu"], _Lower] = "auto"
    runtime: Annotated[Literal["auto", "docker", "process"], _Lower] = "auto"
    image: Annotated[str, Field(pattern=IMAGE)] | None = None
    base_image: str = Field(default=STOCK_IMAGE, pattern=IMAGE)

    @property
    def named_markets(self) -> list[str]:
        return [name for name in MARKETS if name in self.provider]

    @property
    def markets(self) -> list[str]:
        """`any` stands for them all here. Only those with an account are rented from."""
        return list(MARKETS) if "any" in self.provider else self.named_markets

    @property
    def trains(self) -> bool:
        """Beside a workload, only if a task is named."""
        return bool(self.task) or not self.workload

    @property
    def workload_image(self) -> str | None:
        return (self.workload.image or (None if self.trains else self.image)) if self.workload else None

    @property
    def rental_image(self) -> str:
        return self.workload_image or self.image or self.base_image

    @property
    def uses_local(self) -> bool:
        return "local" in self.provider or not (self.provider or self.host)
