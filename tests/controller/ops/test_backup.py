import pytest

from fleet.errors import HostError
from fleet.model import Host
from fleet.ops.backup import save_checkpoint
from fleet.ops.machine import Machine
from fleet.store.fleets import Store
from fleet_node.contract import checkpoint
from fleet_node.contract.status import Progress
from tests import builders

NODE = builders.node(host="local")
RUN = NODE.placement.spec.run


@pytest.fixture
def machine():
    (store := Store("default")).create()
    store.nodes.put(NODE)
    with Machine(store, Host(name="local", provider="local")) as opened:
        yield opened


def write(machine, step, **changes):
    root = machine.store.paths.local_host / machine.folder(NODE) / "checkpoints"
    with checkpoint.draft(root) as folder:
        for name in checkpoint.PAYLOAD:
            (folder / name).write_bytes(f"{name} of {step}\n".encode() * 20_000)
        manifest = checkpoint.Manifest(
            run=RUN, generation=1, progress=Progress(step=step), files=checkpoint.digests(folder)
        )
        checkpoint.commit(folder, manifest.but(**changes))
    return root / manifest.folder_name


def test_the_newest_comes_home_whole_and_two_are_kept(machine):
    save_checkpoint(machine, NODE)
    assert machine.store.saved_step(RUN.id) is None
    for step in (9, 10, 11):
        remote = write(machine, step)
        save_checkpoint(machine, NODE)
    assert checkpoint.digests(machine.store.whole_checkpoint(RUN.id)) == checkpoint.digests(remote)
    assert len(checkpoint.newest_first(machine.store.paths.checkpoints(RUN.id))) == 2


def test_a_copy_that_was_damaged_at_home_is_fetched_again(machine):
    write(machine, 5)
    save_checkpoint(machine, NODE)
    (machine.store.whole_checkpoint(RUN.id) / checkpoint.ADAPTER).write_bytes(b"")
    save_checkpoint(machine, NODE)
    assert machine.store.whole_checkpoint(RUN.id)


def test_an_adapter_alone_comes_home_as_a_checkpoint_that_down_completes(machine):
    def copy(with_optimiser):
        chunks = []
        save_checkpoint(machine, NODE, with_optimiser, chunks.append)
        folder = machine.store.whole_checkpoint(RUN.id)
        steps = [int((folder / name).read_text().split()[2]) for name in checkpoint.PAYLOAD]
        return steps, checkpoint.read_manifest(folder).optimiser_step, sum(chunks)

    sizes = [(write(machine, 1) / name).stat().st_size for name in checkpoint.PAYLOAD]
    assert copy(False) == ([1, 1, 1], None, sum(sizes))  # there is no older state to take
    for step in (2, 3):
        write(machine, step)
        assert copy(False) == ([step, step, 1], 1, sum(sizes[:2]))
    assert copy(False) == ([3, 3, 1], 1, 0)
    assert copy(True) == ([3, 3, 3], None, sum(sizes))
    assert copy(True) == copy(False) == ([3, 3, 3], None, 0)


HUGE = dict.fromkeys(checkpoint.PAYLOAD, checkpoint.Digest(size=10**12, sha256=""))
WRONG = dict.fromkeys(checkpoint.PAYLOAD, checkpoint.Digest(size=10, sha256=""))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"generation": 0}, "older placement"),
        ({"run": RUN.but(id="other")}, "another run"),
        ({"files": HUGE}, "larger than its run could make"),
        ({"files": WRONG}, "does not match its checksums"),
        ({"files": {"../../ledger.db": WRONG[checkpoint.ADAPTER]}}, "lists other files"),
    ],
)
def test_a_bad_checkpoint_is_refused_and_the_good_one_stays(machine, changes, message):
    write(machine, 1)
    save_checkpoint(machine, NODE)
    write(machine, 2, **changes)
    with pytest.raises(HostError, match=message):
        save_checkpoint(machine, NODE)
    assert machine.store.whole_checkpoint(RUN.id).name == "step-000000001"
