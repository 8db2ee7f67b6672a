"""Workloads on this machine, and in plans."""

import psutil
import pytest

from fleet import config
from fleet.errors import BadInput
from fleet.settings import Settings
from fleet.workload import Workload
from tests.rig.hosts import stand_in_nvidia_smi
from tests.rig.tools import until

CLEAN = """workload:
  run: ./go
  apt: [git, curl]
  env: {Mode: fast, B: "1"}
  answers: {"Go on? [y/N]": "no"}
  keep: [a.json]
  ports: [3000]
  vram: 6GB
"""


def read(tmp_path, content, stored=None, **flags):
    (path := tmp_path / "fleet.yaml").write_text(content)
    return config.apply(config.from_file(path) | config.from_flags(flags), stored or Settings())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[git, curl]", "git curl"),
        ('{Mode: fast, B: "1"}', "\n    - Mode=fast\n    - B: 1"),
        ('{"Go on? [y/N]": "no"}', "\n    Go on? [y/N]: no"),
        ("[a.json]", "./a.json"),
        ("  ports: [3000]", "  Ports: 3000\n  restart-on:"),
        ("workload:\n  run: ./go", "run: ./go\nworkload:"),
        ("\n", "\r\n"),
    ],
)
def test_a_block_as_people_type_it_reads_the_same(tmp_path, old, new):
    assert read(tmp_path, CLEAN.replace(old, new)) == (clean := read(tmp_path, CLEAN))
    assert clean.workload.env == {"Mode": "fast", "B": "1"} and clean.workload.answers == {"Go on? [y/N]": "no"}
    assert Settings.model_validate_json(clean.model_dump_json()) == clean


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("kep: a", "line 3: unknown key 'kep'; did you mean keep"),
        ("restart_on: (oops", "line 3: restart_on '\\(oops': not a regular expression"),
        ("progress: a|", "it matches every line"),
        ("numbers: {round: round}", "put brackets round the number"),
        ("restart_on:\n    - Error: gone", "in quotes"),
        ("clear: /tmp/*", "not the program's own"),
        ("clear: ~/", "not the program's own"),
        ("clear: ../*", "without '..'"),
        ("files: {a: /etc/a}", "outside the working folder"),
        ("apt: --force-yes", "line 3: apt"),
        ("stall_after: 10", "with its unit"),
        ("env: {A: 1, A: 2}", "has a name twice"),
        ("keep: [[[a]]]", "too many items or levels"),
    ],
)
def test_a_bad_block_gets_the_line_and_the_cause(tmp_path, line, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, f"workload:\n  run: a\n  {line}\n")


def test_a_block_replaces_the_stored_one_and_run_changes_only_its_command(tmp_path):
    stored = read(tmp_path, CLEAN)
    assert read(tmp_path, "workload:\n  run: b\n", stored).workload == Workload(run="b")
    assert read(tmp_path, "", stored, run="b").workload == stored.workload.but(run="b")
    assert read(tmp_path, CLEAN, stored, run="none").workload is None
    with pytest.raises(BadInput, match="line 1: workload needs `run:`"):
        read(tmp_path, "workload:\n  vram: 1GB\n")


def test_copies_have_ports_of_their_own():
    assert [*map(Workload(run="a", ports=[3000, 3001]).ports_of, range(3))] == [
        (3000, 3001),
        (3002, 3003),
        (3004, 3005),
    ]


def test_vram_decides_the_copies_and_nodes_beside_them_get_the_rest(user, tiny_model):
    cards = [("RTX 3090", 24576, 24000, 8.6), ("GTX 1070", 8192, 8000, 6.1), ("GT 1030", 2048, 2000, 6.1)]
    user.has_program("nvidia-smi", stand_in_nvidia_smi(cards))
    (user.folder / "fleet.yaml").write_text("workload:\n  run: a\n  vram: 7GB\n")
    alone = user.json("up", "--dry-run")
    assert [copy["gpu"] for copy in alone["workloads"]] == ["RTX 3090"] * 3 + ["GTX 1070"] and not alone["nodes"]
    assert "the workload needs 7.0 GiB" in alone["notes"][0]

    beside = user.json("up", "--dry-run", "--task", "arithmetic", "--model", tiny_model)
    assert len(beside["workloads"]) == 1 and [node["vram_mib"] for node in beside["nodes"]] == [24000 - 7168]


def test_offers_are_screened_for_the_workload_and_not_for_torch(user, market):
    (user.folder / "fleet.yaml").write_text("provider: octa\nworkload:\n  run: a\n  vram: 4GB\n")
    assert [offer["id"] for offer in user.json("up", "--dry-run")["rent"]] == ["FFFF-FFFF-6"]
    (user.folder / "fleet.yaml").write_text("provider: octa\nworkload:\n  run: a\n  vram: 40GB\n")
    assert "too little memory for the workload" in user.run("up", "--dry-run", code=1).stderr


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("  files: notes", "holds your OctaSpace key"),
        ("  env: {A: KEY}", "holds your OctaSpace key"),
        ("  files: nothing", "there is no"),
        ("steps: 5", "--steps cannot end a workload"),
        ("task: arithmetic", "has to state its `vram`"),
    ],
)
def test_what_would_leak_or_never_end_is_refused_before_anything_is_rented(user, market, lines, message):
    (user.folder / "notes").mkdir()
    (user.folder / "notes/todo.txt").write_text(f"export X={market.key}")
    (user.folder / "fleet.yaml").write_text(f"workload:\n  run: a\n{lines.replace('KEY', market.key)}\n")
    assert message in user.run("up", "--provider", "octa", "--yes", code=2).stderr
    assert not market.orders and market.key not in user.transcript


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("run: no-such-program", "exited with 127 at once"),
        ("run: a\n  setup: [echo why; (exit 3) && true, 'true']", "with 3: why"),
    ],
)
def test_a_program_that_cannot_start_fails_up_with_the_cause(user, block, message):
    (user.folder / "fleet.yaml").write_text(f"workload:\n  {block}\n")
    assert message in user.run("up", "--device", "cpu", code=1).stderr


def test_a_workload_runs_beside_a_node_changes_in_place_and_leaves_nothing(user, tiny):
    (script := user.folder / "go").write_text(
        "#!/bin/sh\necho $FLEET_NODE >>seen; echo started $(wc -l <seen) $PLANTED_KEY$PYTHONPATH.\n"
        "setsid sh -c 'echo $$ >pid; exec sleep 1000' &\nwait"
    )
    script.chmod(0o755)
    block = "workload:\n  run: ./go\n  files: go\n  keep: seen\n  progress: started\n"
    (user.folder / "fleet.yaml").write_text(block)
    user.environment["PLANTED_KEY"] = "planted"
    user.run("up", *tiny)
    [copy], [node] = user.copies(), user.nodes().values()
    assert copy["peer_id"] != node["peer_id"] and "started 1 ." in user.run("logs", copy["name"]).stdout

    [written] = until(
        lambda: [p.read_text() for p in user.state.glob("host/*/*/*/work/pid") if p.read_text()], "it forks"
    )
    first = psutil.Process(int(written))
    user.run("exec", "--", "kill", "-9", copy["pid"])
    until(lambda: not first.is_running() or first.status() == psutil.STATUS_ZOMBIE, "the next runner has ended it")

    (user.folder / "fleet.yaml").write_text(block + "  numbers: {starts: 'started (\\d+)'}\n")
    user.until_copy(lambda copy: copy["progress"] == 2, "has started again")
    user.run("up")
    user.until_copy(lambda copy: copy["numbers"] == {"starts": 3}, "has its new pattern")
    assert user.nodes()[node["name"]]["pid"] == node["pid"]
    assert user.json("report") and user.json("doctor") and [run["node"] for run in user.json("runs")] == [node["name"]]

    user.run("up", "--run", "none")
    assert (
        not user.copies() and (user.state / "fleets/default/kept" / copy["name"] / "seen").read_text().count("\n") == 3
    )
    user.run("down")
    marked = [one.info["environ"] or {} for one in psutil.process_iter(["environ"])]
    assert not any(str(user.state) in environment.get("FLEET_FOLDER", "") for environment in marked)
