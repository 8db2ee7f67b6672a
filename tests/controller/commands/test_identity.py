import io
import tarfile

import pyrage
import pytest
from cryptography.hazmat.primitives import serialization

from fleet.ops import kept
from fleet.store.fleets import Store
from tests.builders import IDENTITIES
from tests.rig.coordinator import ADDRESS, Coordinator
from tests.rig.user import User

PASSPHRASE = "correct horse ü"


def has_identities(name, identities):
    (store := Store(name)).create()
    return [store.add_identity(identity) for identity in identities]


def test_a_backup_restores_every_fleets_identities_and_kept_files_on_another_machine(user, tmp_path):
    has_identities("default", IDENTITIES[:2])
    has_identities("other", IDENTITIES[2:3])
    kept.put_home(Store("default"), "node-2", {"login/a.json": b"logged in"})
    assert "FLEET_PASSPHRASE" in user.run("identity", "export", "--all", code=2).stderr
    user.run("identity", "export", "--all", typing=f"{PASSPHRASE}\r\n")
    data = (backup := user.folder / "fleet-identities.age").read_bytes()
    assert backup.stat().st_mode & 0o777 == 0o600 and IDENTITIES[0].file_bytes[99:131] not in data
    assert "exists" in user.run("identity", "export", "--all", code=2).stderr
    with tarfile.open(fileobj=io.BytesIO(pyrage.passphrase.decrypt(data, PASSPHRASE))) as archive:
        assert archive.extractfile("other/node-1.pem").read() == IDENTITIES[2].file_bytes

    other = User(tmp_path / "another machine")
    (other.folder / "own.pem").write_bytes(IDENTITIES[3].file_bytes)
    (other.folder / "short.age").write_bytes(data[:-100])
    other.run("identity", "import", "own.pem")
    assert "passphrase is wrong" in other.run("identity", "import", backup, typing="a guess", code=2).stderr
    other.environment["FLEET_PASSPHRASE"] = PASSPHRASE
    assert "damaged or cut short" in other.run("identity", "import", "short.age", code=2).stderr
    for is_new in (True, False):
        assert [one["is_new"] for one in other.json("identity", "import", backup)["identities"]] == [is_new] * 3

    listed = {one["peer_id"]: one for one in other.json("identity", "list")}
    assert (
        listed.keys() == {IDENTITIES[n].peer_id for n in (0, 1, 3)}
        and listed[IDENTITIES[3].peer_id]["name"] == "node-1"
    )
    assert (other.folder / listed[IDENTITIES[1].peer_id]["kept_in"] / "login/a.json").read_bytes() == b"logged in"
    other.run("identity", "export", "--name", "other")
    assert (other.folder / "node-1.pem").read_bytes() == IDENTITIES[2].file_bytes


def test_a_truncated_key_and_a_real_pem_get_their_cause_and_change_nothing(user):
    has_identities("default", IDENTITIES[:1])
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    for data, cause in [
        (IDENTITIES[0].file_bytes[:600], "truncated"),
        (IDENTITIES[0].key.private_bytes(*form), "PEM text"),
    ]:
        (user.folder / "swarm.pem").write_bytes(data)
        assert cause in user.run("identity", "import", "swarm.pem", code=2).stderr
    assert [key.read_bytes() for key in user.state.glob("fleets/*/identities/*")] == [IDENTITIES[0].file_bytes]


@pytest.mark.parametrize(("name", "kind"), [("../a", tarfile.REGTYPE), ("/a", tarfile.REGTYPE), ("a", tarfile.SYMTYPE)])
def test_an_archive_from_a_host_or_a_backup_holds_only_plain_files(name, kind):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        (entry := tarfile.TarInfo(name)).type = kind
        archive.addfile(entry)
    with pytest.raises(ValueError, match="not a plain file"):
        kept.unpacked(packed.getvalue())


def test_stats_reads_signed_rewards_wins_and_participation(user):
    has_identities("default", IDENTITIES[:2])
    records = {IDENTITIES[0].peer_id: (-7, 0, 12), IDENTITIES[1].peer_id: (2**70, 3, 40)}
    with Coordinator(records) as chain:
        (user.folder / ".env").write_text(f"FLEET_CONTRACT={ADDRESS}\n")
        stats = ["identity", "stats", "--rpc", chain.url]
        assert {
            one["peer_id"]: (one["rewards"], one["wins"], one["participation"]) for one in user.json(*stats)
        } == records
        assert "there is no contract at 0x7745" in user.run(*stats, "--contract", "CodeZero", code=1).stderr
        for chain.canned, cause in [(b'{"error": {"message": "reverted"}}', "reverted"), (b"<html>", "no JSON-RPC")]:
            assert cause in user.run(*stats, code=1).stderr
    assert "does not answer" in user.run(*stats, code=1).stderr
    assert chain.methods == {"eth_call"} and "planted-key" not in user.transcript
