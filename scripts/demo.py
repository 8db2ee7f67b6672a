"""Two local nodes learn arithmetic together. It fails unless both learn and each adopts the other's groups."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

BELOW, ABOVE = 0.2, 0.6
LIMIT_SECONDS = 30 * 60
ENVIRONMENT = os.environ | {
    "FLEET_ON": "local",
    "FLEET_HOME": os.environ.get("FLEET_HOME") or str(Path(".demo").absolute()),
}


def fleet(*arguments: str, quietly: bool = False) -> str:
    if not quietly:
        print(f"\n$ fleet {' '.join(arguments)}", flush=True)
    home = Path(ENVIRONMENT["FLEET_HOME"])  # away from any fleet.yaml
    home.mkdir(parents=True, exist_ok=True)
    command = [str(Path(sys.executable).with_name("fleet")), *arguments, "--name", "demo"]
    output = subprocess.PIPE if quietly else None
    return subprocess.run(command, env=ENVIRONMENT, cwd=home, stdout=output, text=True, check=True).stdout


def watch() -> list[dict]:
    began, shown = time.monotonic(), {}
    while time.monotonic() - began < LIMIT_SECONDS:
        nodes = json.loads(fleet("status", "--json", quietly=True))["hosts"][0]["nodes"]
        for node in nodes:
            if node["accuracy"] is not None and shown.get(node["name"]) != node["step"]:
                shown[node["name"]] = node["step"]
                line = "{name}  step {step:2}  reward {reward:.2f}  held-out accuracy {accuracy:.2f}"
                print(f"{line}  groups adopted {{groups_adopted}}".format(**node), flush=True)
        if all((node["accuracy"] or 0) > ABOVE and node["groups_adopted"] for node in nodes):
            return nodes
        time.sleep(4)
    sys.exit(f"The nodes did not both pass {ABOVE} within {LIMIT_SECONDS // 60} minutes.")


def main() -> None:
    try:
        fleet("up", "--nodes", "2", "--task", "arithmetic", "--device", "cpu", "--fresh", "--for", "1h", "--yes")
        nodes = watch()
        fleet("status")
    finally:
        fleet("down")
    print()
    for node in nodes:
        line = "{name}: held-out accuracy {first_accuracy:.2f} -> {accuracy:.2f}, {groups_adopted} groups adopted"
        print(line.format(**node))
    if any(node["first_accuracy"] >= BELOW for node in nodes):
        sys.exit(f"The untrained model was expected to score under {BELOW}.")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
    except KeyboardInterrupt:
        sys.exit(130)
