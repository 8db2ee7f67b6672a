"""Someone at a terminal, with a home folder of their own, who runs the real `fleet` command."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from fleet import assets
from fleet_node.contract.files import write_atomically
from tests.rig.tools import CACHE, PACE, UV_CACHE, until

NOWHERE = "http://127.0.0.1:9"
NO_MARKETS = dict.fromkeys(["OCTA_API_URL", "QUICKPOD_BASE_URL", "VAST_URL", "RUNPOD_API_BASE_URL"], NOWHERE)
_PYTHON = "python{}.{}".format(*sys.version_info)
_NODES_PACKAGES = CACHE / "envs" / assets.environment_name("cu13") / "lib" / _PYTHON / "site-packages"


class User:
    def __init__(self, folder, program=None):
        self.program = program or Path(sys.executable).with_name("fleet")
        self.home, self.folder, self.state = folder / "my home", folder / "work", folder / "fleet state"
        for path in (self.home, self.folder, self.state / "host", CACHE / "envs"):
            path.mkdir(parents=True, exist_ok=True)
        (self.state / "host/envs").symlink_to(CACHE / "envs")
        _NODES_PACKAGES.mkdir(parents=True, exist_ok=True)
        write_atomically(_NODES_PACKAGES / "sitecustomize.py", PACE.encode(), durable=False)
        unwanted = re.compile(
            r"OCTA_|QUICKPOD_|VAST_|RUNPOD_|FLEET_|XDG_|SSH_|HF_TOKEN|WANDB_|PYTHONDONTWRITEBYTECODE|FORCE_COLOR"
        )
        self.environment = {name: value for name, value in os.environ.items() if not unwanted.match(name)} | {
            "HOME": str(self.home),
            "FLEET_HOME": str(self.state),
            "UV_CACHE_DIR": UV_CACHE,
            **NO_MARKETS,
            "HF_ENDPOINT": NOWHERE,
            "FLEET_RPC_URL": NOWHERE,
        }
        self.transcript = ""
        for name in ("systemd-inhibit", "caffeinate"):  # a test must not keep this machine awake
            self.has_program(name, "#!/bin/sh\n")

    def has_key(self, key):
        (self.home / ".ssh").mkdir(mode=0o700, exist_ok=True)
        for suffix in ("", ".pub"):
            (copy := self.home / f".ssh/id_ed25519{suffix}").write_bytes(Path(f"{key}{suffix}").read_bytes())
            copy.chmod(0o600)

    def has_program(self, name, script):
        (folder := self.home / "bin").mkdir(exist_ok=True)
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
        self.environment["PATH"] = f"{folder}{os.pathsep}{self.environment['PATH']}"

    def has_account(self, simulator):
        self.environment |= simulator.environment

    def start(self, *arguments, stdin=subprocess.DEVNULL):
        command = [self.program, *map(str, arguments)]
        pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            command, env=self.environment, cwd=self.folder, text=True, start_new_session=True, **pipes
        )

    def run(self, *arguments, code=0, typing=None):
        process = self.start(*arguments, stdin=subprocess.DEVNULL if typing is None else subprocess.PIPE)
        try:
            out, err = process.communicate(typing)
        finally:
            process.kill()
        self.transcript += out + err
        assert code is None or process.returncode == code, f"exit {process.returncode}\n{out}\n{err}"
        assert "--debug" in arguments or "Traceback" not in err, err
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def json(self, *arguments, code=0):
        return json.loads(self.run(*arguments, "--json", code=code).stdout)

    def nodes(self):
        return {node["name"]: node for host in self.json("status")["hosts"] for node in host["nodes"]}

    def until_nodes(self, condition, what):
        def check():
            nodes = self.nodes()
            return nodes if nodes and all(node["step"] and condition(node) for node in nodes.values()) else None

        return until(check, f"every node {what}")

    def copies(self):
        return [copy for host in self.json("status")["hosts"] for copy in host["workloads"]]

    def until_copy(self, condition, what):
        return until(lambda: next(filter(condition, self.copies()), None), f"the program {what}")

    def saved(self, run):
        return max((self.state / "fleets/default/runs" / run).glob("step-*"))

    def clean_up(self):
        tokens = list((self.state / "run").glob("*.watcher.token"))
        if list((self.state / "host/fleets").glob("*/*")):
            for token in tokens:
                self.run("down", "--discard", "--name", token.name.split(".")[0], code=None)
        for token in tokens:  # a watcher ends when its token is gone
            token.unlink()
