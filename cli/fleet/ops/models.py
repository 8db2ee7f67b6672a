"""Finds out, before anything is rented, that a base model can be had, and exactly which version it is."""

import functools
import hashlib
import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from fleet.errors import BadInput, FleetError
from fleet.model import Base
from fleet_node.contract.files import MODEL_FILES, of_model
from fleet_node.contract.footprint import Shape
from fleet_node.contract.spec import Weights

_MAX_CONFIG_BYTES = 2**20


def is_folder(name: str) -> bool:
    return name.startswith("/")


def resolve(name: str) -> Base:
    return _from_folder(name) if is_folder(name) else _from_hub(name)


def files_to_upload(weights: Weights) -> dict[str, Path]:
    """A gated or private model is downloaded here, with the user's token."""
    folder = weights.name
    if not is_folder(weights.name):
        with _asking_the_hub(weights.name):
            import huggingface_hub

            folder = huggingface_hub.snapshot_download(
                weights.name, revision=weights.revision, allow_patterns=MODEL_FILES
            )
    if not Path(folder).is_dir():
        raise BadInput(f"--model {weights.name}: there is no such folder")
    return {path.name: path for path in of_model(Path(folder))}


def cache_that_lacks(weights: Weights) -> Path | None:
    """The Hub's cache on this machine, unless the model is in it."""
    import huggingface_hub

    names = ("model.safetensors", "model.safetensors.index.json")
    found = [huggingface_hub.try_to_load_from_cache(weights.name, name, revision=weights.revision) for name in names]
    return None if any(isinstance(one, str) for one in found) else Path(huggingface_hub.constants.HF_HUB_CACHE)


def unchanged_folder(weights: Weights, now: Base | None) -> Path:
    """An adapter is right only for the very weights that it was trained on. They may have moved since."""
    name = now.weights.name if now and now.weights.revision == weights.revision else weights.name
    if not Path(name).is_dir() or _from_folder(name).weights.revision != weights.revision:
        raise FleetError(f"the base model in {name} has changed or gone since this run began; put it back")
    return Path(name)


def _from_folder(name: str) -> Base:
    weights = Weights(name=name, revision="", uploaded=True)
    digest = hashlib.sha256()
    try:
        files = files_to_upload(weights)
        _require_loadable(name, files)
        shape = _shape(name, files["config.json"])
        for file_name, path in files.items():
            with path.open("rb") as file:
                digest.update(file_name.encode() + hashlib.file_digest(file, "sha256").digest())
    except OSError as error:
        raise BadInput(f"--model {name}: cannot read {error.filename}: {error.strerror}") from error
    return Base(weights=weights.but(revision=digest.hexdigest()[:40]), shape=shape)


@functools.cache
def _from_hub(name: str) -> Base:
    with _asking_the_hub(name):
        import huggingface_hub

        info = huggingface_hub.model_info(name, timeout=30)
        _require_loadable(name, [sibling.rfilename for sibling in info.siblings or ()])
        config = huggingface_hub.hf_hub_download(name, "config.json", revision=info.sha)
    weights = Weights(name=name, revision=str(info.sha), uploaded=bool(info.gated or info.private))
    return Base(weights=weights, shape=_shape(name, Path(config)))


@contextmanager
def _asking_the_hub(name: str) -> Iterator[None]:
    from huggingface_hub import errors
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        yield
    except errors.GatedRepoError as error:
        raise BadInput(
            f"{name} is gated: accept its terms on the Hub, then set HF_TOKEN or run `hf auth login`"
        ) from error
    except errors.HFValidationError as error:
        raise BadInput(f"--model {name!r} is neither a folder nor a name such as Qwen/Qwen2.5-0.5B-Instruct") from error
    except FleetError:
        raise
    except Exception as error:  # the Hub's client passes on whatever its HTTP library raises
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise BadInput(
                f"{name} cannot be had from the Hugging Face Hub (HTTP {status}); check the name, set HF_TOKEN if "
                "it is private, or give --model another model or a folder"
            ) from error
        raise FleetError(f"cannot get {name} from the Hugging Face Hub: {error}; try again, or use a folder") from error


def _require_loadable(name: str, file_names: Iterable[str]) -> None:
    names = set(file_names)
    if "config.json" not in names:
        adapter = "; it is an adapter, so name its base model" if "adapter_config.json" in names else ""
        raise BadInput(f"--model {name}: it has no config.json{adapter}")
    if not names & {"model.safetensors", "model.safetensors.index.json"}:
        raise BadInput(f"--model {name}: it has no model.safetensors, and fleet loads no pickles; convert it")
    if not names & {"tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt"}:
        raise BadInput(f"--model {name}: it has no tokeniser; save one beside the weights")


def _shape(name: str, config_file: Path) -> Shape:
    try:
        with config_file.open("rb") as file:
            config = json.loads(file.read(_MAX_CONFIG_BYTES))
        kinds = [str(kind) for kind in config.get("architectures") or ()]
        if kinds and not any(kind.endswith(("ForCausalLM", "LMHeadModel")) for kind in kinds):
            raise BadInput(f"--model {name}: {kinds[0]} is not a causal language model")
        return Shape.model_validate(config)
    except ValidationError as error:
        raise BadInput(f"--model {name}: its config.json has no usable {error.errors()[0]['loc'][0]}") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise BadInput(f"--model {name}: its config.json is not a model's configuration: {error}") from error
