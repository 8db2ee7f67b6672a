"""`status` and `report`, on a fleet whose hosts say hostile things."""

import html
import itertools
import re
import shutil
import subprocess
import time

import pytest
from rich.cells import cell_len

from fleet.market import Rental
from fleet.model import Host, Observation
from fleet.ops import history
from fleet.plan import spending
from fleet.readings import Gpu, Vitals
from fleet.store.fleets import Store
from fleet.views.status import sparkline
from fleet_node.contract.status import Progress
from tests import builders
from tests.rig.tools import require

HOSTILE = "[red]<img src=x onerror=\"document.title='run'\"></pre><b>\x1b]0;title\x07\x1b[2J\u202e"
AS_TEXT = re.sub("[\x1b\x07\u202e]", "\ufffd", HOSTILE)
pytestmark = pytest.mark.usefixtures("unwatched")


@pytest.fixture
def store():
    (store := Store("default")).fleets.put(store.create().but(active=True))
    store.hosts.put(Host(name="local", provider="local", state="ready"))
    slot = builders.slot().but(card=builders.card(model=HOSTILE))
    nodes, later = [builders.node(f"node-{n}", host="local", where=slot) for n in (1, 10)], time.time() + 3600
    for node in nodes:
        store.nodes.put(node)
        (folder := store.paths.local_host / f"fleets/{store.fleet().id}/{node.placement_name}").mkdir(parents=True)
        (folder / "output.log").write_text(f"step 1\n{HOSTILE}\n")
    for step in range(1000, 100_001, 1000):
        progress = Progress(step=step, updates=step, last_update_step=step, groups_adopted=10**6, first_accuracy=0.1)
        progress = progress.but(reward=step / 10**5, accuracy=0.62)
        well = builders.status(loaded_at=1, last_step_at=999, progress=progress, peers=63)
        statuses = {
            "node-1": well,
            "node-10": well.but(error=HOSTILE, progress=progress.but(reward=(-1) ** step * 1e308)),
        }
        history.record(store, nodes, seen := Observation(name="local", at=later, host_clock=1000, nodes=statuses))
    store.record(seen)
    gpu = Gpu(uuid="GPU-0", index=0, model=HOSTILE, use_ratio=1, celsius=71)
    store.vitals.put(Vitals(name="local", at=later, gpus=[gpu]))
    rental = Rental(intent="i", id="1", offer=builders.offer(usd=2), account="a", created_at=time.time() - 3 * 3600)
    store.ended_rentals.put(rental.but(ended_at=time.time()))
    store.add_incident(f"node-10 failed: {HOSTILE}")
    return store


def test_status_fits_80_columns_and_outside_text_stays_text(user, store):
    shown = user.run("status").stdout
    assert max(map(cell_len, shown.splitlines())) <= 80 and not re.search("[\x1b\x07\u202e]", shown)
    assert re.search(r"node-1 +training +Qwen2.5-0.5B +100000 +▁▂▃▄▅▆▇█ 1.00 +0.62 +100% 71°C +63\n", shown)
    assert "".join(shown.split()).count("".join(AS_TEXT.split())) == 3 and "$6.00 spent" in shown


def test_status_can_be_watched_until_the_fleet_is_down(user, store):
    watching = user.start("status", "--watch")
    assert "is up" in watching.stdout.readline()
    with store.transaction():
        store.fleets.set("default", active=False)
        store.remove_host("local")
    assert "is down" in watching.communicate()[0] and watching.returncode == 0


def test_a_flat_reward_is_drawn_flat():
    assert (sparkline([0.5, 0.501, 0.499]), sparkline([]), sparkline([-1, 1])) == ("▁▁▁", "", "▁█")


def test_the_report_stands_alone_and_outside_text_stays_text_in_a_browser(user, store, tmp_path):
    require(browser := shutil.which("chromium"), "needs Chromium")
    page = user.folder / user.json("report")["file"]
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking", "--no-sandbox"]
    command = [browser, "--headless", *offline, f"--user-data-dir={tmp_path}/browser", "--dump-dom", page.as_uri()]
    document = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    tags = set(re.findall(r"<(\w+)", document))
    assert {"svg", "polyline", "pre"} <= tags and not tags & {"img", "b", "script", "link"}
    assert html.unescape(document).count(AS_TEXT) == 6  # two cards, two logs, an error and an incident
    assert document.count("<polyline") == 5 and not re.search(r"\b(nan|inf)\b|https?:", document)


def test_the_cost_curve_rises_with_each_rental_and_ends_at_what_was_spent():
    rentals = [Rental(intent="", id="1", offer=builders.offer(usd=1), account="", created_at=h * 3600) for h in (0, 1)]
    curve = spending.over_time([rentals[0].but(ended_at=2 * 3600), rentals[1]], 4 * 3600)
    assert list(itertools.chain(*curve)) == pytest.approx([0, 0, 3600, 1, 7200, 3, 14400, 5])
