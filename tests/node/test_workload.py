import pytest

from fleet_node.contract.program import Program
from fleet_node.workload import keeping
from fleet_node.workload.reader import Reader


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_output_means_the_same_however_it_is_cut(size):
    program = Program(
        run="",
        answers={"name:": "a", "Model  NAME:": "b", "[y/N]": ""},
        progress=r"round (\d+)",
        numbers={"score": r"score (\S+)"},
        restart_on=["^boom"],
    )
    reader, replies, lines = Reader(program), [], []
    for said in [
        "\x1b[1mmodel \x1b[0mname: ",
        "ok?\r\n[y/N]",
        "\r\nround 1\rround 1\rround 2 score 1,234.5.\nscore nan no boom\n",
    ]:
        for piece in (said[at : at + size] for at in range(0, len(said), size)):
            replies.append(reader.reply_to(piece))
            lines += reader.lines(piece, is_paused=False)
    assert [reply for reply in replies if reply is not None] == ["b", ""] and lines[0] == "model name: ok?"
    assert (reader.advances, reader.numbers, reader.fatal_line) == (2, {"score": 1234.5}, None)
    assert reader.lines("boom", is_paused=True) == [reader.fatal_line]


def test_kept_files_outlive_their_deletion_and_stay_within_the_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(keeping, "MOST_KEPT_BYTES", 100)
    paths = [tmp_path / name for name in ("work/state/deep/.a", "home/.config/b", "elsewhere/c")]
    patterns = ["state", "~/.config/b", f"{tmp_path}/elsewhere/*"]
    kept = keeping.Keeping(tmp_path / "kept", tmp_path / "work", patterns)
    for content in (b"old", b"new", b""):
        for path in paths:
            keeping.place(path, content)
        kept.mirror()
    keeping.place(tmp_path / "work/state/large", bytes(99))
    paths[0].unlink()
    kept.mirror()

    (again := keeping.Keeping(tmp_path / "kept", tmp_path / "work", patterns)).put_back(over_others=False)

    assert [path.read_bytes() for path in paths] == [b"new"] * 3 and again.digest == kept.digest
    assert "state/large is not kept" in kept.left_out
