"""What sharing costs a node, in swarms of 8 and of 64 peers without models, over real hivemind on loopback.

A quarter of the peers have doors. Each publishes four groups in each step of STEP_SECONDS, and wants twelve.
All share one process, so it needs two idle cores.
"""

import contextlib
import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))
from fleet_node.contract.roster import Door
from fleet_node.contract.spec import Members
from fleet_node.swarm.messages import SharedGroup, SharedRollout
from tests.rig.peers import Peer
from tests.rig.tools import until

STEP_SECONDS, STEPS = 5, 8
ROLLOUTS = [SharedRollout(text="word " * 200, finished=True)] * 8


def count_bytes(peer: Peer, traffic: Counter[str]) -> None:
    receive, message_for = peer.pool.receive, peer.pool.message_for
    peer.pool.receive = lambda other, data: (traffic.update({peer.id: len(data)}), receive(other, data))[1]
    peer.pool.message_for = lambda other: (data := message_for(other), traffic.update({peer.id: len(data)}))[0]


def processor_seconds() -> float:
    """With the daemons'."""
    return sum(sum(one.cpu_times()[:2]) for one in (psutil.Process(), *psutil.Process().children()))


def measure(count: int, folder: Path) -> dict[str, float]:
    with contextlib.ExitStack() as stack:
        peers, traffic, taken = [stack.enter_context(Peer(folder / f"{count}-{n}")) for n in range(count)], Counter(), 0
        stack.callback(lambda: [peer.network._closing.set() for peer in peers])
        ports = {peer.id: until(lambda peer=peer: peer.network.port, "it listens") for peer in peers}
        doors = [Door(peer_id=id, address="127.0.0.1", port=ports[id]) for id in sorted(ports)[::4]]
        for peer in peers:
            peer.pool.appetite = 12
            count_bytes(peer, traffic)
            peer.tell(Members(peer_ids=ports.keys(), doors=doors))
        until(lambda: all(peer.network.doors_entered for peer in peers), "all have joined")
        for step in range(-2, STEPS):
            if step == 0:
                traffic.clear()
                taken, began, spent = 0, time.monotonic(), processor_seconds()
            for place, peer in enumerate(peers):
                taken += min(12, len(peer.pool.take()))
                for n in range(4):
                    peer.pool.publish(
                        SharedGroup(task="arithmetic", problem_id=(step + 2) * 999 + place * 4 + n, rollouts=ROLLOUTS)
                    )
                time.sleep(STEP_SECONDS / count)
        seconds = time.monotonic() - began
        figures = {
            "kb_a_step": statistics.fmean(traffic.values()) / STEPS / 1000,
            "busiest_kb_a_step": max(traffic.values()) / STEPS / 1000,
            "groups_taken_a_step": taken / count / STEPS,
            "percent_of_a_core": 100 * (processor_seconds() - spent) / seconds / count,
        }
    print(f"peers={count}", *(f"{what}={value:.1f}" for what, value in figures.items()), flush=True)
    return figures


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        few, many = (measure(count, Path(folder)) for count in (8, 64))
    print(json.dumps({"ratios": {"traffic_8_over_64": round(few["kb_a_step"] / many["kb_a_step"], 2)}}))


if __name__ == "__main__":
    main()
