"""`python -m fleet_node FOLDER` runs the node that lives in FOLDER, until SIGTERM."""

import gc
import logging
import os
import signal
import sys
import threading
import warnings
from pathlib import Path

from filelock import FileLock

from fleet_node.contract import files
from fleet_node.contract.spec import NodeSpec
from fleet_node.reporter import Reporter

log = logging.getLogger("fleet_node")
_PAUSE_AFTER_FAILURE_SECONDS = 15  # the controller reads the error meanwhile, and a crash loop stays slow


def main() -> int:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    warnings.filterwarnings("ignore", message=".*torch.jit.script")  # hivemind's, on import

    stopping = threading.Event()
    supervisor = os.getppid()

    def on_signal(*_: object) -> None:
        if reporter.status.loaded_at is None:  # there is nothing to save, and a download could take minutes
            os._exit(0)
        stopping.set()

    def should_stop() -> bool:
        # Without its supervisor nothing could stop this node, and its identity would never be free to move.
        return stopping.is_set() or os.getppid() != supervisor

    folder = Path(sys.argv[1])
    with FileLock(folder / "node.lock"):
        spec = NodeSpec.model_validate_json((folder / files.SPEC).read_bytes())
        reporter = Reporter(folder, spec)
        signal.signal(signal.SIGTERM, on_signal)
        try:
            gc.disable()  # collecting among the libraries' million objects would find nothing, again and again
            from fleet_node.life import run  # torch takes seconds to load, and the status should say so

            gc.freeze()
            gc.enable()
            run(folder, spec, reporter, should_stop)
        except Exception as error:
            log.exception("the node failed")
            is_hosts_fault = isinstance(error, OSError) or "cuda" in str(error).lower()
            reporter.report(error=f"{type(error).__name__}: {error}"[:2000], is_hosts_fault=is_hosts_fault)
            stopping.wait(_PAUSE_AFTER_FAILURE_SECONDS)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
