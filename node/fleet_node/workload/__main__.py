"""`python -m fleet_node.workload FOLDER` runs the copy that lives in FOLDER, until SIGTERM."""

import os
import signal
import sys
import threading
from pathlib import Path

from filelock import FileLock

from fleet_node.workload.runner import Runner


def main() -> None:
    stopping, supervisor, folder = threading.Event(), os.getppid(), Path(sys.argv[1])
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    with FileLock(folder / "node.lock"):
        Runner(folder, lambda: stopping.is_set() or os.getppid() != supervisor).run()


if __name__ == "__main__":
    main()
