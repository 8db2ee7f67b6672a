import pytest

from fleet import config, environment
from fleet.errors import BadInput
from fleet.market import Rental
from fleet.model import Host, Observation
from fleet.ops import notify
from fleet.readings import Gpu, Vitals
from fleet.settings import Settings
from fleet.store import fleets, keys
from fleet.store.fleets import Store
from fleet.watch import alarms, herald
from fleet.watch.metrics import Health
from fleet_node.contract.status import Progress
from tests import builders
from tests.rig.dry_dock import Clock
from tests.rig.monitors import Inbox

WELL = builders.status(
    loaded_at=1, last_step_at=999, progress=Progress(step=1, updates=1, last_update_step=1), swarm_port=1, peers=1
)


@pytest.fixture
def store():
    (store := Store("default")).create()
    return store


@pytest.fixture
def lasts(store, monkeypatch):
    """Takes minutes, and what is amiss with the first of two nodes or with its host. Returns the new incidents."""
    monkeypatch.setattr(alarms, "time", clock := Clock())
    store.hosts.put(Host(name="box", provider="ssh", state="ready"))
    for name in ("node-1", "node-2"):
        store.nodes.put(builders.node(name, host="box"))
    watching = alarms.Alarms(store)

    def lasts(minutes, status=None, vitals=None, error=None):
        before, nodes = len(store.incidents.all()), {"node-1": WELL.but(**status or {}), "node-2": WELL}
        store.record(
            Observation(name="box", at=1, **{"error": error} if error else {"host_clock": 1000, "nodes": nodes})
        )
        store.vitals.put(Vitals(name="box", at=1, **vitals or {}))
        for _ in range(minutes):
            watching.check()
            clock.sleep(60)
        return [incident.text for incident in store.incidents.all()[before:]]

    return lasts


@pytest.mark.parametrize(
    ("fault", "minutes", "alert", "over"),
    [
        ({"status": {"last_step_at": 2}}, 5, "node-1: it is stalled", []),
        ({"error": "no route"}, 5, "box: no route", ["box answers again"]),
        ({"status": {"peers": 0}}, 10, "node-1: it hears no peer", ["node-1 hears its peers again"]),
        (
            {"vitals": {"gpus": [Gpu(uuid="", index=0, model="", celsius=91)]}},
            5,
            "box: GPU 0 is at 91",
            ["box has cooled"],
        ),
        ({"vitals": {"disk_free_mib": 1024}}, 1, "box: its disk has only 1.0 GiB", ["box has room again"]),
        ({"vitals": {"gpu_error": "nvidia-smi hangs"}}, 1, "box: nvidia-smi hangs; a card", []),
    ],
)
def test_a_fault_is_told_once_it_has_lasted_and_only_once(lasts, fault, minutes, alert, over):
    for _ in range(2):
        assert lasts(minutes, **fault) == []
        [told] = lasts(20, **fault)
        assert told.startswith(alert) and lasts(3) == over


def test_crashes_are_told_until_they_are_a_loop(lasts):
    told = [text for starts in range(1, 9) for text in lasts(1, {"starts": starts})]
    assert [text.split(",")[0] for text in told[:2]] == ["node-1 on box died"] * 2
    assert told[2:] == ["node-1: it restarted 3 times in 15m; see `fleet logs`"]


def test_most_of_the_budget_is_told(store, lasts):
    store.fleets.set("default", settings=Settings(budget=1))
    rental = Rental(intent="i", offer=builders.offer(usd=1), account="a", created_at=alarms.time.time())
    store.hosts.set("box", rental=rental)
    assert lasts(47) == [] and [text[:20] for text in lasts(9)] == ["fleet default: $0.80"]


def test_incidents_are_bounded(store, monkeypatch):
    monkeypatch.setattr(fleets, "KEPT_INCIDENTS", 3)
    for number in range(5):
        store.add_incident(str(number))
    assert [incident.text for incident in store.incidents.all()] == ["2", "3", "4"]


def test_each_recipient_gets_each_incident_once_also_after_an_outage(store, inbox, monkeypatch, caplog):
    monkeypatch.setattr(herald, "RETRY_SECONDS", 0)
    with Inbox() as flaky:
        notify.remember(store, notify.chosen(config.from_flags({"notify": [inbox.url, flaky.url]})))
        store.add_incident("a log said \x1b[2J@everyone")
        telling, flaky.is_open = herald.Herald(store, Health()), False
        for flaky.is_open in (False, False, False, True, True):
            telling.tell()
        herald.Herald(store, Health()).tell()
        for text in (inbox.text, flaky.text):
            assert text.count("a log said \ufffd[2J@\u200beveryone") == text.count("URL 2 could not be sent to") == 1
    assert inbox.token not in caplog.text


def test_recipients_are_checked_kept_privately_and_never_quoted(store, monkeypatch, tmp_path):
    def up(**flags):
        notify.remember(store, notify.chosen(config.from_flags(flags)))
        return keys.load_recipients("default")

    with pytest.raises(BadInput, match="--notify: URL 1") as refused:
        up(notify=["telegramm://planted"])
    assert "planted" not in str(refused.value)
    monkeypatch.setenv("FLEET_NOTIFY", url := "tgram://123456789:planted/1")
    assert up() == (url,) and "FLEET_NOTIFY" not in environment.environment_without_secrets()
    monkeypatch.delenv("FLEET_NOTIFY")
    assert up() == (url,) and up(notify=["none"]) == ()
    assert (tmp_path / "fleet state/keys/notify-default.json").stat().st_mode & 0o777 == 0o600
