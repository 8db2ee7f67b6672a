"""Compile every lock from pyproject.toml. Pins that still satisfy it are kept; pass --upgrade to move them."""

import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

LOCKS = Path("node/locks")
PYPROJECT = tomllib.loads(Path("pyproject.toml").read_text())
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
# Both need a C compiler, which hosts then do without: pycosat to build, triton to launch any kernel.
# No task calls pycosat, and torch and trl use their plain kernels where triton is absent.
LEFT_OUT = ["--no-emit-package", "pycosat", "--no-emit-package", "triton"]
# With this one, bitsandbytes fetches unpinned code from the Hub when it is imported.
LEFT_OUT += ["--no-emit-package", "kernels"]


def compile_lock(out: Path, requirements: list[str], *options: str) -> None:
    plain = ["--quiet", "--universal", "--python-version", "3.11", "--generate-hashes", "--no-annotate", "--no-header"]
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "-o", str(out), *plain, *LEFT_OUT, *options]
    subprocess.run(command + sys.argv[1:], input="\n".join(requirements), text=True, check=True)


def agreeing_with(*names: str) -> list[str]:
    return [option for name in names for option in ("--constraints", str(LOCKS / f"{name}.txt"))]


compile_lock(LOCKS / "uv.txt", ["uv"])
compile_lock(LOCKS / "reasoning.txt", EXTRAS["reasoning"])
compile_lock(LOCKS / "4bit.txt", EXTRAS["4bit"], "--no-deps")
compile_lock(LOCKS / "cu13.txt", EXTRAS["node"], *agreeing_with("reasoning"))
compile_lock(LOCKS / "cu128.txt", [*EXTRAS["node"], "torch==2.10.*"], *agreeing_with("reasoning"))
compile_lock(LOCKS / "games.txt", EXTRAS["games"], "--no-deps")  # its core needs none of them
with tempfile.NamedTemporaryFile("w") as unwanted:
    print("gradio", file=unwanted, flush=True)  # only for a server's web page, and it conflicts with the node's pins
    options = ["--excludes", unwanted.name, *agreeing_with("reasoning", "cu13")]
    compile_lock(LOCKS / "openenv.txt", EXTRAS["openenv"], *options)
for extra in ("maths", "tasks", "datasets", "workload", "hub"):
    compile_lock(LOCKS / f"{extra}.txt", EXTRAS[extra], *agreeing_with("reasoning", "cu13"))
compile_lock(
    Path("requirements-dev.txt"),
    PYPROJECT["project"]["dependencies"] + PYPROJECT["dependency-groups"]["dev"] + EXTRAS["export"] + EXTRAS["wandb"],
    *agreeing_with("uv", "reasoning", "cu13", "maths", "openenv"),
)
# What `fleet --on` installs.
compile_lock(LOCKS / "controller.txt", PYPROJECT["project"]["dependencies"], "--constraints", "requirements-dev.txt")
for extra in ("export", "wandb"):
    compile_lock(LOCKS / f"{extra}.txt", EXTRAS[extra], "--constraints", "requirements-dev.txt")
