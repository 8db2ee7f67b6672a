"""Peers without models: a real pool and a real hivemind daemon, on this machine's loopback or in a test host."""

import itertools
from concurrent.futures import ThreadPoolExecutor

from fleet_node.contract import files
from fleet_node.contract.identity import Identity
from fleet_node.swarm.messages import SharedGroup, SharedRollout
from fleet_node.swarm.network import Network
from fleet_node.swarm.pool import Pool

_numbers = itertools.count(10**6)


def group(problem_id=1, task="arithmetic", text="1"):
    return SharedGroup(task=task, problem_id=problem_id, rollouts=[SharedRollout(text=text, finished=True)] * 2)


def talk(one, other):
    """Of two pools, long enough for each to offer, be asked and send."""
    for sender, receiver in [(one, other), (other, one)] * 2:
        receiver.receive(sender.peer_id, sender.message_for(receiver.peer_id))


class Peer:
    def __init__(self, folder, host=None, identity=None):
        self.folder, self.host, self.identity = folder, host, identity or Identity.generate()
        self.id, self.network = self.identity.peer_id, None
        folder.mkdir(exist_ok=True)
        (folder / files.IDENTITY).write_bytes(self.identity.file_bytes)

    def tell(self, members):
        files.write_atomically(self.folder / files.MEMBERS, members.model_dump_json().encode(), durable=False)

    def __enter__(self):
        """A cold start: only its identity and its members' file last from the one before."""
        self.pool = Pool(self.identity, "arithmetic")
        self.pool.appetite, self.network = 8, Network(self.folder, self.pool)
        with ThreadPoolExecutor(1, initializer=self.host and self.host.enter_network) as thread:
            thread.submit(self.network.__enter__).result()
        return self

    def __exit__(self, *_):
        self.network.__exit__()

    def publish(self):
        self.pool.publish(made := group(next(_numbers)))
        return made.problem_id

    def authors(self):
        """Of the groups that have come since the last call."""
        return {author for author, _ in self.pool.take()}
