"""What the tests need from the machine, and where they keep what is slow to make."""

import functools
import os
import shutil
import subprocess
import time

import platformdirs
import pytest
import uv
from filelock import FileLock

CACHE = platformdirs.user_cache_path("fleet-tests", ensure_exists=True)
UV_CACHE = subprocess.check_output([uv.find_uv_bin(), "cache", "dir"], text=True).strip()
"""Both caches are found at import, before any test moves HOME."""
SIDE_BY_SIDE = {"OMP_WAIT_POLICY": "PASSIVE"}
"""By default, torch's threads spin while they wait, and starve every other test."""
PACE = """
import sys

if sys.orig_argv[1:4] == ["-P", "-m", "fleet_node"]:
    import logging, time

    logging.getLogger("fleet_node.life").addFilter(lambda line: time.sleep(0.7 * line.msg.startswith("step ")) or True)
"""
"""A sitecustomize.py, with which a node rests after each step. A tiny model would take a core for 20 steps a second."""


def require(condition, reason):
    """CI has everything, so there a missing tool is a failure."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def one_at_a_time(fill):
    """For what fills a cache, because tests run side by side."""

    @functools.wraps(fill)
    def locked(*arguments):
        with FileLock(CACHE / f"{fill.__name__}.lock"):
            return fill(*arguments)

    return locked


@one_at_a_time
def debian_program(package, name):
    """The installed program, or else Debian's package of it, unpacked into the cache."""
    if found := shutil.which(name):
        return found
    path = CACHE / "debian" / package / "usr/bin" / name
    if not path.exists():
        require(shutil.which("apt-get"), f"needs {name}")
        _apt("download", package)
        [archive] = (CACHE / "apt").glob(f"{package}_*.deb")
        path.parents[2].mkdir(parents=True, exist_ok=True)
        subprocess.run(["dpkg-deb", "--extract", archive, path.parents[2]], check=True)
        archive.unlink()
    return str(path)


def _apt(*arguments):
    folder = CACHE / "apt"
    (folder / "lists/partial").mkdir(parents=True, exist_ok=True)
    private = ["-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
    for command in (["update"], arguments):
        subprocess.run(["apt-get", "-qq", *private, *command], cwd=folder, check=True)


def until(condition, what, seconds=240):
    """The condition's first true value. The limit only keeps a broken test from hanging."""
    deadline = (asked := time.monotonic()) + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        # A costly question would starve what it is waiting for.
        time.sleep(min(max(0.25, 5 * (time.monotonic() - asked)), 4))
        asked = time.monotonic()
    return value
