"""Real nodes on hosts with firewalls: through the bridge, through doors, and with another person's fleet."""

import json
import time

import psutil
import pytest

from tests.journeys.checks import until_sharing
from tests.rig.hosts import SHUT
from tests.rig.image import SITECUSTOMIZE
from tests.rig.tools import PACE, until
from tests.rig.user import User

# A container cannot have a clock of its own, so Python's and the shell's are put forward.
TWO_MINUTES_FAST = {
    "/usr/local/bin/date": '#!/bin/sh\nexec /bin/date -d "2 minutes" "$@"\n',
    SITECUSTOMIZE: PACE + "import time\ntime.time = lambda real=time.time: real() + 120\n",
}


def status_on(host):
    return json.loads(host.run("cat /root/.fleet/fleets/*/*/status.json"))


def until_more_is_adopted(*hosts):
    """More than one iteration takes in."""
    before = [status_on(host)["progress"]["groups_adopted"] for host in hosts]
    for host, count in zip(hosts, before, strict=True):
        until(lambda h=host, c=count: status_on(h)["progress"]["groups_adopted"] > c + 12, "groups are adopted")


def options(rig, *hosts):
    named = [word for host in hosts for word in ("--host", f"root@{host.inner_address}")]
    return ["--provider", "ssh", *named, "--ssh-key", rig.key, "--yes"]


def test_hosts_without_a_port_are_bridged_and_with_one_outlive_the_watcher(user, rig, tiny):
    first = rig.start(sshd="DisableForwarding yes")
    second = rig.start(beside=first, sshd="DisableForwarding yes", files=TWO_MINUTES_FAST)
    for host in (first, second):
        host.firewall(*SHUT)

    assert "Port 27182 will listen" in user.run("up", *options(rig, first, second), *tiny).stderr

    until_sharing(user, 2)
    assert status_on(second)["written_at"] > time.time() + 60
    assert user.json("status")["sharing"]["way"] == "bridge" and "through this machine" in user.run("status").stdout

    first.firewall()
    until(lambda: user.json("status")["sharing"]["way"] == "direct", "the open door is found")
    (watcher := psutil.Process(user.json("status")["watcher_pid"])).suspend()
    try:
        until_more_is_adopted(first, second)
    finally:
        watcher.resume()
    assert user.json("status")["sharing"]["refused"].keys() <= {"node-1", "node-2"}
    user.run("down")


@pytest.fixture
def guest(tmp_path):
    yield (someone := User(tmp_path / "guest"))
    someone.clean_up()


def test_a_guest_shares_until_its_invitation_is_withdrawn(user, guest, rig, tiny, tiny_model):
    ours = rig.start()
    (theirs := rig.start(beside=ours)).firewall(*SHUT)
    user.run("up", *options(rig, ours), *tiny)
    assert not ours.succeeds(f"</dev/tcp/{ours.inner_address}/27182")

    invitation = user.run("invite", "a friend").stdout.strip()
    joining = ["up", *options(rig, theirs), "--device", "cpu", "--model", tiny_model, "--join"]
    assert "cut short" in guest.run(*joining, invitation[:-9], code=2).stderr
    assert "other problems" in guest.run(*joining, invitation, "--task", "reasoning-easy", code=2).stderr
    guest.run(*joining, f"{invitation[:70]}\r\n {invitation[70:]}")

    until_more_is_adopted(ours, theirs)
    assert guest.json("status")["sharing"] | {"refused": {}} == {
        "way": "direct",
        "guests": [],
        "is_guest": True,
        "refused": {},
    }
    assert user.json("invite", "--list") == {"guests": ["a friend"]}
    assert "a guest itself" in guest.run("invite", code=2).stderr
    secrets = [
        json.loads((user.state / "keys/swarm-default.json").read_text())["secret"],
        json.loads((guest.state / "keys/swarm-default.json").read_text())["joined"]["secret"],
    ]
    assert not any(host.holds("\n".join(secrets)) for host in (ours, theirs))

    user.run("invite", "--withdraw", "a friend")
    until(lambda: not status_on(ours)["peers"] and not status_on(theirs)["doors_entered"], "the guest is shut out")
    user.run("down"), guest.run("down")
