"""`fleet push`: uploads from this machine, so that no host sees the Hub token."""

import contextlib
import logging
import shutil
from collections.abc import Iterator, Sequence

from filelock import FileLock

from fleet.errors import BadInput, FleetError
from fleet.ops.results import export
from fleet.ops.results.card import card
from fleet.ops.results.runs import Saved
from fleet.ops.results.workbench import Say
from fleet.readings import Pushed
from fleet.store.fleets import Store
from fleet_node.contract import checkpoint
from fleet_node.contract.value import Value


class Published(Value):
    repository: str
    url: str
    private: bool
    node: str
    run: str
    step: int
    files: list[str]


@contextlib.contextmanager
def _at_the_hub(repository: str) -> Iterator[None]:
    import huggingface_hub
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    remedy = "set HF_TOKEN to one that may write, or run `hf auth login`"
    if not (token := huggingface_hub.get_token()):
        raise BadInput(f"pushing to {repository} needs a Hugging Face token; {remedy}")
    try:
        yield
    except FleetError:
        raise
    except Exception as error:  # the Hub's client passes on whatever its HTTP library raises
        if (status := getattr(getattr(error, "response", None), "status_code", None)) in (401, 403):
            raise BadInput(f"the Hub does not let this token write to {repository} (HTTP {status}); {remedy}") from None
        raise FleetError(f"cannot push to {repository}: {str(error).replace(token, '[token]')[:400]}") from None


def open_repository(repository: str, public: bool = False) -> tuple[str, str, bool]:
    """Its full name, its address and whether it is private. One that exists is never made private."""
    with _at_the_hub(repository):
        import huggingface_hub

        url = huggingface_hub.create_repo(repository, private=not public, exist_ok=True)
        is_private = bool(huggingface_hub.model_info(url.repo_id, timeout=30).private)
        if is_private and public:
            huggingface_hub.update_repo_settings(url.repo_id, private=(is_private := False))
    return url.repo_id, str(url), is_private


def adapter_digest(saved: Saved) -> str:
    return saved.manifest.files[checkpoint.ADAPTER].sha256


def push(store: Store, repository: str, saved: Saved, quants: Sequence[str], public: bool, say: Say) -> Published:
    """The adapter, the card and any GGUFs, in one commit."""
    name, url, is_private = open_repository(repository, public)
    run, step, digest = saved.of.record.run, saved.manifest.progress.step, adapter_digest(saved)
    with FileLock(store.paths.runtime_file("push.lock")):
        shutil.rmtree(store.paths.scratch("pushing"))
        folder = store.paths.scratch("pushing")
        before = store.pushes.get(repository) or Pushed(name=repository, adapter_sha256=digest)
        pushed = before.but(adapter_sha256=digest)
        try:
            export.write_adapter(saved, folder, run.weights.public_name)
            if quants:
                export.export(store, saved, "gguf", quants, folder, say)
                pushed = pushed.but(gguf_sha256=digest, gguf_step=step, quants=tuple(quants))
            (folder / "README.md").write_text(card(name, saved, store.curves.get(run.id), pushed))
            files = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
            outdated = [export.gguf_name(quant) for quant in before.quants if quant not in pushed.quants]
            say(f"uploading to {name}")
            with _at_the_hub(name):
                import huggingface_hub

                huggingface_hub.upload_folder(
                    repo_id=name,
                    folder_path=folder,
                    allow_patterns=files,
                    delete_patterns=outdated or None,
                    commit_message=f"Step {step} of run {run.id}",
                )
        finally:
            shutil.rmtree(folder)
        store.pushes.put(pushed)
    return Published(
        repository=name, url=url, private=is_private, node=saved.of.node.name, run=run.id, step=step, files=files
    )
