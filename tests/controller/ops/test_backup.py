import errno
import json
import os
import pickle
import stat

import numpy
import pytest
from safetensors.numpy import load_file, save

from fleet.errors import FleetError, HostError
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


def write(machine, step, accuracy=None, spoil=None, **changes):
    """With an accuracy, it is the best. `spoil` takes the place of the adapter."""
    root = machine.store.paths.local_host / machine.folder(NODE) / ("best" if accuracy else "checkpoints")
    names = checkpoint.ADAPTER_FILES if accuracy else checkpoint.PAYLOAD
    with checkpoint.draft(root) as folder:
        (folder / names[0]).write_text(json.dumps({"step": step}))
        for name in names[1:]:
            (folder / name).write_bytes(save({"step": numpy.full(50_000, step)}))
        spoil and (folder / checkpoint.ADAPTER).write_bytes(spoil)
        progress, files = Progress(step=step, accuracy=accuracy), checkpoint.digests(folder, names)
        manifest = checkpoint.Manifest(run=RUN, generation=1, progress=progress, files=files)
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
        steps = [load_file(folder / name)["step"][0] for name in checkpoint.PAYLOAD[1:]]
        return steps, checkpoint.read_manifest(folder).optimiser_step, sum(chunks)

    sizes = [(write(machine, 1) / name).stat().st_size for name in checkpoint.PAYLOAD]
    assert copy(False) == ([1, 1], None, sum(sizes))  # there is no older state to take
    for step in (2, 3):
        write(machine, step)
        assert copy(False) == ([step, 1], 1, sum(sizes[:2]))
    assert copy(False) == ([3, 1], 1, 0)
    assert copy(True) == ([3, 3], None, sum(sizes))
    assert copy(True) == copy(False) == ([3, 3], None, 0)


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
        ({"spoil": pickle.dumps({"weights": [1.0] * 9})}, "is not a safetensors file"),
        ({"spoil": save({"a": numpy.ones(1)}) + pickle.dumps("and more")}, "is not a safetensors file"),
    ],
)
def test_a_bad_checkpoint_is_refused_and_the_good_one_stays(machine, changes, message):
    write(machine, 1)
    save_checkpoint(machine, NODE)
    write(machine, 2, **changes)
    with pytest.raises(HostError, match=message):
        save_checkpoint(machine, NODE)
    assert machine.store.whole_checkpoint(RUN.id).name == "step-000000001"


@pytest.mark.parametrize("name", [checkpoint.ADAPTER, checkpoint.MANIFEST])
def test_a_link_is_refused_and_endless_data_is_not_read(machine, name):
    (path := write(machine, 1) / name).unlink()
    path.symlink_to("/dev/zero")
    with pytest.raises(HostError, match="has a link"):
        save_checkpoint(machine, NODE)
    path.unlink()
    os.mknod(path, stat.S_IFCHR, os.makedev(1, 5)) if os.getuid() == 0 else path.write_bytes(bytes(2**24))
    with pytest.raises(HostError, match=r"does not match|damaged manifest"):
        save_checkpoint(machine, NODE)


def test_a_copy_that_breaks_off_keeps_the_last_and_goes_on_from_where_it_was(machine):
    write(machine, 1)
    save_checkpoint(machine, NODE)
    size, chunks = sum((write(machine, 2) / name).stat().st_size for name in checkpoint.PAYLOAD), []

    def until_the_disk_is_full(chunk):
        chunks.append(chunk)
        if sum(chunks) - chunk < size * 0.7 <= sum(chunks):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.raises(FleetError, match="No space left"):
        save_checkpoint(machine, NODE, pace=until_the_disk_is_full)
    assert machine.store.whole_checkpoint(RUN.id).name == "step-000000001"
    save_checkpoint(machine, NODE, pace=until_the_disk_is_full)
    assert machine.store.whole_checkpoint(RUN.id).name == "step-000000002" and sum(chunks) == size


def test_the_best_is_kept_across_hosts_and_steps_that_go_back(machine):
    kept = []
    for step, accuracy in [(8, 0.5), (12, 0.4), (4, 0.6), (16, 0.6)]:
        write(machine, step, accuracy)
        save_checkpoint(machine, NODE)
        best = checkpoint.newest_whole(machine.store.paths.checkpoints(RUN.id) / "best", checkpoint.ADAPTER_FILES)
        kept.append(checkpoint.read_manifest(best).progress.step)
    assert kept == [8, 8, 4, 16]
