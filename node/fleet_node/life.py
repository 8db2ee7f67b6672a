"""A node's life: it joins the swarm, loads, iterates, saves and reports until it is finished or told to stop."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from fleet_node.contract import files
from fleet_node.contract.catalogue import entry_of, title_of
from fleet_node.contract.identity import Identity
from fleet_node.contract.spec import NodeSpec
from fleet_node.loop import Node
from fleet_node.reporter import Reporter
from fleet_node.swarm.pool import Pool
from fleet_node.train.policy import Interrupted

log = logging.getLogger(__name__)
CHECKPOINT_SECONDS = 30.0


def run(folder: Path, spec: NodeSpec, reporter: Reporter, should_stop: Callable[[], bool]) -> None:
    torch.seed()
    pool = Pool(Identity.parse((folder / files.IDENTITY).read_bytes()), spec.run.task, folder / files.ROSTERS)
    with _joined(folder, pool, reporter) as of_network:
        reporter.gauges = lambda: {
            **of_network(),
            "peers": len(pool.heard_lately()),
            "role": pool.roles.get(pool.peer_id, "solver") if entry_of(spec.run.task).roles else None,
            "groups_refused": pool.refusals(),
            "refused_from": pool.refusals_by_peer(),
            "gpu_peak_bytes": torch.cuda.max_memory_reserved() if torch.cuda.is_initialized() else None,
        }
        node = Node(folder, spec, pool, should_stop)
        log.info("%s is %s, training %s on %s", spec.name, pool.peer_id, spec.run.weights.name, title_of(spec.run.task))
        log.info("%s step %d", "resuming from" if node.saved_step else "starting at", node.progress.step)
        reporter.report(
            loaded_at=time.time(), progress=node.progress, checkpoint_step=node.saved_step, takes_exams=True
        )
        with contextlib.suppress(Interrupted):
            if spec.size.device == "cuda" and not node.is_finished:  # on a CPU, running out would be a kill
                node.fit_the_worst_case()
            _train(node, reporter)
        node.save()
        reporter.report(progress=node.progress, checkpoint_step=node.saved_step, finished=node.is_finished)
        log.info("stopped at step %d", node.progress.step)
        while not should_stop():  # its peers may still want the groups that it holds
            with contextlib.suppress(Interrupted):
                node.answer_the_judge(lambda _: None)
            time.sleep(0.2)


@contextlib.contextmanager
def _joined(folder: Path, pool: Pool, reporter: Reporter) -> Iterator[Callable[[], dict[str, object]]]:
    """Yields what gives the network's part of the status."""
    try:
        from fleet_node.swarm.network import Network
    except ImportError as error:
        log.warning("training alone, because hivemind cannot be loaded: %s", error)
        yield lambda: {"alone": "hivemind has no working build for this system"}
        return
    with Network(folder, pool, reporter.status.swarm_port) as network:
        yield lambda: {"swarm_port": network.port, "doors_entered": network.doors_entered, "alone": network.fault}


def _train(node: Node, reporter: Reporter) -> None:
    save_due = 0.0
    while not node.is_finished:
        try:
            node.answer_the_judge(lambda _: reporter.note(examined_at=time.time(), checkpoint_step=node.saved_step))
            began, first_accuracy = time.monotonic(), node.progress.first_accuracy
            node.iterate()
        except torch.OutOfMemoryError as error:
            node.step_down(error)
            continue
        ended, progress = time.monotonic(), node.progress
        if ended >= save_due or progress.first_accuracy != first_accuracy:
            node.save()
            save_due = ended + max(CHECKPOINT_SECONDS, 20 * (time.monotonic() - ended))  # at most 5% of the time
        reporter.note(
            progress=progress, last_step_at=time.time(), step_seconds=ended - began, checkpoint_step=node.saved_step
        )
        reporter.note(stepped_down_to=None if node.size == node.spec.size else node.size)
        if progress.last_update_step == progress.step:
            reporter.note(last_update_at=time.time())
        accuracy = "-" if progress.accuracy is None else f"{progress.accuracy:.2f}"
        log.info(
            "step %d  reward %.2f  accuracy %s  updates %d  adopted %d  %.1f s",
            *(progress.step, progress.reward, accuracy, progress.updates, progress.groups_adopted),
            ended - began,
        )
