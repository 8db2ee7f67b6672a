"""The files that fleet ships to hosts, from the wheel or from a checkout."""

import functools
import hashlib
import io
import tarfile
from collections.abc import Mapping
from pathlib import Path

import fleet_node

_PACKAGED = Path(__file__).parent / "data"
ROOT = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2]
PLAYBOOKS = ROOT / "playbooks"
IMAGE_LOCKS = ("4bit", "reasoning")
"""Every image has these, and those of its task."""
_EXTRA_LOCKS = (*IMAGE_LOCKS, "maths", "games", "openenv")
WORKLOAD = "workload"
"""The lock that a workload's host gets in place of a torch build."""
CONTROLLER = "controller"
"""The lock of fleet's own packages."""
_ONLY_HERE = (CONTROLLER, "export", "wandb", "tasks", "datasets")


@functools.cache
def node_files() -> Mapping[str, bytes]:
    """The node's source, locks and Dockerfile: unpacked on a host, and the context of an image build."""
    source = Path(fleet_node.__file__).parent
    paths = {f"fleet_node/{path.relative_to(source).as_posix()}": path for path in source.rglob("*.py")}
    paths |= {f"locks/{path.name}": path for path in (ROOT / "node/locks").glob("*.txt") if path.stem not in _ONLY_HERE}
    paths |= {name: ROOT / "node" / name for name in ("install.sh", "supervisord.conf")}
    paths["Dockerfile"] = ROOT / "images/Dockerfile"
    return {name: paths[name].read_bytes() for name in sorted(paths)}


def _read_tree(folder: Path, *patterns: str) -> dict[str, bytes]:
    paths = sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def monitoring_files() -> dict[str, bytes]:
    return _read_tree(ROOT / "monitoring", "**/*")


def controller_files() -> dict[str, bytes]:
    """This very fleet, laid out as in its wheel."""
    data = ("images/*", "monitoring/**/*", "node/*.*", "node/locks/*", "playbooks/**/*")
    parts = {
        "fleet": _read_tree(Path(__file__).parent, "**/*.py", "hosts/**/*.sh", "providers/*.sh", "views/*.html"),
        "fleet_node": _read_tree(Path(fleet_node.__file__).parent, "**/*.py"),
        "fleet/data": _read_tree(ROOT, *data),
    }
    return {f"{folder}/{name}": content for folder, files in parts.items() for name, content in files.items()}


@functools.cache
def controller_digest() -> str:
    return hashlib.sha256(b"".join(controller_files().values())).hexdigest()[:12]


def node_archive() -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as archive:
        for name, data in node_files().items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def digest(*parts: str | bytes) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


@functools.cache
def code_digest() -> str:
    return digest(*node_files(), *node_files().values())


@functools.cache
def environment_name(build: str) -> str:
    """It changes with the locks, and not with the code."""
    locks = [build] if build == WORKLOAD else [build, *_EXTRA_LOCKS]
    return f"{build}-{digest(*(node_files()[f'locks/{lock}.txt'] for lock in locks))}"
