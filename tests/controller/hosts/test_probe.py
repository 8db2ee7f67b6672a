import pytest

from fleet.errors import HostError
from fleet.hosts import probe
from fleet.hosts.local import LocalLink
from fleet.hosts.ssh import SshLink
from fleet.hosts.ssh_target import Target
from fleet.plan import diagnosis, hardware
from fleet.settings import Address
from tests import builders
from tests.rig.hosts import stand_in_nvidia_smi


@pytest.fixture
def look(tmp_path, monkeypatch):
    def look(nvidia_smi):
        (tmp_path / "nvidia-smi").write_text(nvidia_smi)
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
        return probe.read_facts(LocalLink(tmp_path / "not made"), is_local=True)

    return look


def test_this_machine_is_probed_and_left_as_it_was(look, tmp_path):
    facts = look(stand_in_nvidia_smi([("A", 100, 90, 8.6), ("B", 200, 10, 7.5)], driver="570.1"))
    assert [(card.model, card.free_mib) for card in facts.cards] == [("A", 90), ("B", 10)]
    assert facts.driver_major == 570 and facts.cores >= 1 and facts.ram_mib > 256 and facts.disk_free_mib > 0
    assert not (tmp_path / "not made").exists()


def test_a_failing_nvidia_smi_is_a_fault_and_not_a_host_without_cards(look):
    facts = look("#!/bin/sh\necho 'Failed to initialize NVML: Driver/library version mismatch' >&2; exit 18")
    assert not facts.cards and "version mismatch" in facts.gpu_error


def test_nonsense_is_refused():
    with pytest.raises(HostError, match="cannot be read"):
        probe.parse_facts("Welcome!\n")


def test_a_driver_too_old_for_the_query_is_read_from_its_xml(look):
    card = (
        "<product_name>Tesla T4</product_name><uuid>GPU-1</uuid><fb_memory_usage><free>9 MiB</free></fb_memory_usage>"
    )
    document = f"<nvidia_smi_log><driver_version>470.1</driver_version><gpu>{card}</gpu></nvidia_smi_log>"
    refusal = 'Field "compute_cap" is not a valid field to query.'
    facts = look(f"#!/bin/sh\nif [ $1 = -q ]; then echo '{document}'; else echo '{refusal}'; exit 2; fi")
    assert "(Tesla T4) is on driver 470" in hardware.card_fault(facts.cards[0], facts.driver_major)


@pytest.fixture
def link_to(rig, tmp_path):
    return lambda address: SshLink(Target.resolve(Address.parse(address), rig.key, tmp_path / "pins", None), 60)


def test_neither_a_banner_nor_a_login_shell_that_is_not_posix_fools_it(rig, link_to):
    banner = "cat /etc/banner; echo -n 'no newline'\n"
    files = dict.fromkeys(["/etc/csh.cshrc.d/banner", "/etc/fish/conf.d/banner.fish"], banner)
    files["/etc/banner"] = "uid=5\ncores=999\nnvidia-smi:\nuuid, name\nGPU-0, Not a card\n"
    host = rig.start([("A card", 100, 90, 8.6)], files=files, sshd="Banner /etc/banner")
    host.run("apt-get -qq install tcsh fish; cat /etc/csh.cshrc.d/banner >>/etc/csh.cshrc")
    for shell in ("tcsh", "fish"):
        host.run(f"usermod --shell /usr/bin/{shell} alice")
        assert "Not a card" in host.run("su alice -c true")
        with link_to(host.address("alice")) as link:
            facts, vitals = probe.read_facts(link, is_local=False), probe.read_vitals(link, "host", None)
        assert (facts.uid, [card.model for card in facts.cards]) == (1000, ["A card"]) and facts.cores < 999
        assert [(gpu.model, gpu.watts) for gpu in vitals.gpus] == [("A card", 312.5)]
        assert 0 < vitals.disk_free_mib <= vitals.disk_mib == 64 * 1024 and 0 < vitals.ram_free_mib < vitals.ram_mib


DOCKER = """#!/bin/sh
case "$1 $2" in
    "info -f") echo /dev/shm/docker ;;
    "ps --filter") echo 'aaa fleets/f/node-1.1'; echo 'bbb fleets/f/node-2.1' ;;
    "exec bbb") echo 'Failed to initialize NVML: Unknown Error'; exit 255 ;;
esac
"""


def test_the_checkup_finds_a_held_lock_a_small_data_root_and_a_container_without_its_card(rig, link_to):
    host = rig.start(files={"/usr/bin/docker": DOCKER})
    with link_to(host.address()) as link:
        facts = probe.read_facts(link, is_local=False)
        assert not probe.read_checkup(link, facts).apt_is_locked
        hold = "import fcntl; fcntl.lockf(f := open('/var/lib/dpkg/lock-frontend', 'w'), 2); print(flush=True); input()"
        with link.open(f'python3 -c "{hold}"') as holder:
            holder.read(1)
            checkup = probe.read_checkup(link, facts)
    nodes = {f"fleets/f/{name}.1": builders.node(name) for name in ("node-1", "node-2")}
    lock, disk, container = diagnosis.checkup_faults(facts, checkup, nodes)
    assert "unattended-upgrades" in lock and "has only 0.1 GiB free" in disk and "`fleet restart node-2`" in container
