import subprocess
import sys

import pytest

from tests.builders import IDENTITIES
from tests.rig.hosts import free_port, stand_in_nvidia_smi


def test_an_identity_goes_in_and_comes_out_byte_for_byte(user):
    (user.folder / "swarm.pem").write_bytes(IDENTITIES[0].file_bytes)
    for _ in range(2):
        assert user.json("identity", "import", "swarm.pem")["peer_id"] == IDENTITIES[0].peer_id
    assert [one["peer_id"] for one in user.json("identity", "list")] == [IDENTITIES[0].peer_id]

    user.run("identity", "export", IDENTITIES[0].peer_id, "--out", "copy.pem")

    copy = user.folder / "copy.pem"
    assert copy.read_bytes() == IDENTITIES[0].file_bytes and copy.stat().st_mode & 0o777 == 0o600
    assert "belongs to fleet default" in user.run("identity", "import", "swarm.pem", "--name", "b", code=2).stderr
    copy.write_bytes(IDENTITIES[1].file_bytes)
    assert "exists" in user.run("identity", "export", "--out", "copy.pem", code=2).stderr
    assert copy.read_bytes() == IDENTITIES[1].file_bytes


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["status"], "no fleet named 'default'"),
        (["logs"], "no fleet named 'default'"),
        (["identity", "import", "nothing.pem"], "cannot read nothing.pem"),
        (["up", "--provider", "ssh"], "add --host"),
        (["up", "--provider", "octo"], "did you mean octa?"),
        (["up", "--nodes", "0"], "no node to start"),
        (["image", "build", "--torch", "cpu"], "--torch 'cpu'"),
    ],
)
def test_wrong_input_gets_one_line(user, command, message):
    result = user.run(*command, "--json", code=2)
    assert message in result.stderr.splitlines()[-1] and result.stdout == ""


def test_only_debug_shows_a_traceback(user):
    assert "Traceback" in user.run("status", "--debug", code=2).stderr


def test_doctor_examines_this_machine_and_outside_text_stays_text(user):
    name = "[red]RTX\x1b]0;title\x07 3090"
    user.has_program("nvidia-smi", stand_in_nvidia_smi([(name, 24576, 660, 8.6)]))

    [host] = user.json("doctor")["hosts"]

    assert host["gpus"] == [{"model": name, "vram_total_mib": 24576, "vram_free_mib": 660}]
    assert "free some memory" in host["problems"][0]
    shown = user.run("doctor").stdout
    assert "[red]RTX" in shown and "\x1b" not in shown and "\x07" not in shown


def test_doctor_fails_when_a_host_cannot_be_examined(user):
    [host] = user.json("doctor", "--host", f"me@127.0.0.1:{free_port()}", code=1)["hosts"]
    assert "Connection refused" in host["problems"][0]


def test_help_loads_no_heavy_library():
    script = "import sys, fleet.commands.app; print(*{'docker', 'httpx', 'paramiko', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""
