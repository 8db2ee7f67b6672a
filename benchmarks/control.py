"""fleet's commands beside pyinfra and Ansible on the same real sshd hosts, and a bare host's first step.

It needs what the test rig does. ONLY=commands or ONLY=first_step runs one half, and HOSTS=256 one size.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import uv

sys.path.insert(0, str(Path(__file__).parents[1]))
import psutil
from first_step import first_step_ratio

from tests.rig import image
from tests.rig.crowd import delayed, start_crowd
from tests.rig.hosts import Rig, RigHost, make_key
from tests.rig.model import make_model
from tests.rig.tools import CACHE, until
from tests.rig.user import User

SIZES = [(1, 0), (32, 0), (32, 100), (256, 0)]
"""Hosts, and the round trip in milliseconds."""
SIZES = [size for size in SIZES if os.environ.get("HOSTS") in (None, str(size[0]))]
WATCHED_SECONDS = int(os.environ.get("WATCHED_SECONDS", 120))
BIN = Path(sys.executable).parent
DEPLOY = """
from io import StringIO
from pyinfra.operations import files

for n in range(4):
    files.directory(path=f"deploy/{n}")
    files.put(src=StringIO(f"file {n}\\n"), dest=f"deploy/{n}/file")
    files.line(path=f"deploy/{n}/lines", line=f"line {n}")
"""
LOGINS = """
import runpy, socket, paramiko
from concurrent.futures import ThreadPoolExecutor

def log_in(name, host):
    (line := socket.create_connection((host["ssh_hostname"], host["ssh_port"]))).setsockopt(6, socket.TCP_NODELAY, 1)
    with paramiko.Transport(line) as transport:
        transport.connect(username=name, pkey=paramiko.PKey.from_path(host["ssh_key"]))
        (session := transport.open_session()).exec_command("true")
        assert session.recv_exit_status() == 0

hosts = runpy.run_path("hosts.py")["hosts"]
list(ThreadPoolExecutor(len(hosts)).map(log_in, *zip(*hosts)))
"""
"""The least that any look at the hosts can cost: no configuration, no check of host keys and no output."""


def pyinfra() -> Path:
    """In an environment of its own, because it needs an older paramiko."""
    if not (program := CACHE / "pyinfra/bin/pyinfra").exists():
        subprocess.run([uv.find_uv_bin(), "venv", "-q", "--clear", "-p", sys.executable, CACHE / "pyinfra"], check=True)
        install = ["pip", "install", "-q", "--compile-bytecode", "-p", CACHE / "pyinfra", "pyinfra==3.10.*"]
        subprocess.run([uv.find_uv_bin(), *install], check=True)
    return program


def seconds(user: User, *command: object, times: int, before: Callable[[], None] = lambda: None) -> float:
    """The median."""
    taken = []
    for _ in range(times):
        before()
        began = time.perf_counter()
        done = subprocess.run(
            [*map(str, command)], env=user.environment, cwd=user.folder, stdin=subprocess.DEVNULL, capture_output=True
        )
        taken.append(time.perf_counter() - began)
        assert done.returncode == 0 and b"unreachable" not in done.stdout, (done.stdout + done.stderr)[-2000:].decode()
    return round(statistics.median(taken), 3)


@contextlib.contextmanager
def user_of(crowd: RigHost, key: Path, count: int, delay_ms: int) -> Iterator[User]:
    address, port = ("127.0.0.1", delayed(crowd, delay_ms / 1000)) if delay_ms else (crowd.inner_address, 22)
    with tempfile.TemporaryDirectory() as folder:
        user, names = User(Path(folder)), [f"h{n + 1}" for n in range(count)]
        user.has_key(key)
        known = subprocess.check_output(["ssh-keyscan", "-p", str(port), address], stderr=subprocess.DEVNULL)
        (user.home / ".ssh/known_hosts").write_bytes(known)
        user.environment |= {
            "LC_ALL": "C.UTF-8",
            "ANSIBLE_SSH_EXTRA_ARGS": f"-o 'UserKnownHostsFile=\"{user.home}/.ssh/known_hosts\"'",
        }
        its = f"ansible_host={address} ansible_port={port} ansible_private_key_file={key}"
        (user.folder / "hosts.ini").write_text("".join(f"{name} ansible_user={name} {its}\n" for name in names))
        its = {"ssh_hostname": address, "ssh_port": port, "ssh_key": str(key)}
        (user.folder / "hosts.py").write_text(f"hosts = {[(name, its | {'ssh_user': name}) for name in names]}")
        (user.folder / "deploy.py").write_text(DEPLOY)
        try:
            yield user
        finally:
            for token in (user.state / "run").glob("*.token"):
                token.unlink()


def watcher_of(user: User) -> psutil.Process:
    return psutil.Process(user.json("status")["watcher_pid"])


def end_the_watcher(user: User) -> None:
    """And forget what it saw."""
    (watcher := watcher_of(user)).kill()
    until(lambda: not watcher.is_running() or watcher.status() == "zombie", "the watcher has ended")
    forget = (
        "from fleet.store.fleets import *; s = Store('default'); [s.observations.delete(h.name) for h in s.hosts.all()]"
    )
    subprocess.run([sys.executable, "-c", forget], env=user.environment, check=True)


def load_of(watcher: psutil.Process) -> dict[str, float]:
    """Each twelfth of the time is printed."""
    watcher.cpu_percent()
    cores, megabytes = [], []
    for _ in range(12):
        time.sleep(WATCHED_SECONDS / 12)
        cores.append(watcher.cpu_percent() / 100)
        megabytes.append(watcher.memory_info().rss // 10**6)
        print(f"watcher cores={cores[-1]:.3f} mb={megabytes[-1]}", flush=True)
    return {"watcher_cores": round(statistics.fmean(cores), 3), "watcher_mb": max(megabytes)}


def measure(user: User, count: int, model: Path) -> dict[str, float]:
    fleet, times, large = user.program, 1 if count > 32 else 3, count > 32
    peer = [pyinfra(), "-y", "hosts.py"]
    seconds(user, *peer, "deploy.py", times=1)
    found = {
        "pyinfra_command": seconds(user, *peer, "exec", "--", "true", times=times),
        "pyinfra_noop": seconds(user, *peer, "deploy.py", times=times),
        "ansible": seconds(user, BIN / "ansible", "all", "-i", "hosts.ini", "-m", "command", "-a", "true", times=times),
        "bare_logins": seconds(user, sys.executable, "-c", LOGINS, times=times),
    }
    up = [
        fleet,
        "up",
        "--inventory",
        "hosts.ini",
        "--task",
        "arithmetic",
        "--model",
        model,
        "--runtime",
        "process",
        "-y",
    ]
    found["up"] = seconds(user, *up, times=1)
    time.sleep(20 if large else 5)
    found |= load_of(watcher_of(user)) if large else {}
    found["status"] = seconds(user, fleet, "status", times=11)
    found["up_noop"] = seconds(user, fleet, "up", times=5)
    for command in (["list"], ["runs"], ["logs"], ["exec", "true"], ["doctor"], ["report"], ["inventory"]):
        found[command[0]] = seconds(user, fleet, *command, times=1)
    found["status_cold"] = seconds(user, fleet, "status", times=times, before=lambda: end_the_watcher(user))
    print(f"hosts={count}", *(f"{what}={value}" for what, value in found.items()), flush=True)
    print("down", seconds(user, fleet, "down", "--discard", times=1), sep="=", flush=True)
    return found


def command_ratios(rig: Rig, folder: Path) -> dict[str, float]:
    crowd, model, found = start_crowd(rig, max(SIZES)[0]), make_model(folder / "model"), {}
    for count, delay_ms in SIZES:
        with user_of(crowd, rig.key, count, delay_ms) as user:
            if not found:
                typer = seconds(user, sys.executable, "-c", "import typer", times=21)
                usage = seconds(user, user.program, "--help", times=21)
                print(f"import_typer={typer} help={usage}")
            print(f"delay_ms={delay_ms}", flush=True)
            found[count, delay_ms] = measure(user, count, model)
    pairs = {"status": "pyinfra_command", "status_cold": "ansible", "up_noop": "pyinfra_noop"}
    sizes = {"": (32, 0), "_1": (1, 0), "_delayed": (32, 100), "_256": (256, 0)}
    return {
        ours + suffix: round(found[size][theirs] / found[size][ours], 1)
        for suffix, size in sizes.items()
        for ours, theirs in pairs.items()
        if size in found
    }


def main() -> None:
    only, ratios = os.environ.get("ONLY"), {}
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.closing(Rig(image.engine(), make_key(Path(folder, "key")))) as rig:
            ratios |= command_ratios(rig, Path(folder)) if only != "first_step" else {}
        with contextlib.closing(Rig(rig.client, rig.key)) as rig:
            ratios |= {"first_step": first_step_ratio(rig, Path(folder))} if only != "commands" else {}
    print(json.dumps({"ratios": ratios}))


if __name__ == "__main__":
    main()
