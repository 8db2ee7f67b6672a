import json
import re

from fleet.hosts.engine import has_image, pull_image, push_image, remote_engine
from fleet.hosts.ssh import SshLink
from fleet.hosts.ssh_target import Target
from fleet.settings import Address
from tests.journeys.checks import assert_learning_is_home, until_sharing
from tests.rig.hosts import free_port, make_key
from tests.rig.tools import until

CARD = ("NVIDIA GeForce RTX 3090", 24576, 24000, 8.6)
REGISTRY = '{version: 0.1, storage: {inmemory: {}}, http: {addr: "127.0.0.1:5000"}}'


def inspect_nodes(host):
    return json.loads(host.run("docker inspect $(docker ps -aq --filter label=swarm-fleet.folder)"))


def test_docker_is_installed_and_nodes_run_as_containers(user, rig, tiny):
    host = rig.start([CARD, CARD], can_run_docker=True, bare=True)
    options = ["--host", host.address("alice"), "--ssh-key", rig.key, "--runtime", "docker", "--base-image", rig.image]

    refused = user.run("up", "--provider", "ssh", *options, *tiny, code=2)
    assert "install and start Docker" in refused.stderr and not host.succeeds("command -v python3 || command -v docker")

    user.run("up", "--provider", "ssh", "--gpus", 2, "--yes", *options, *tiny)

    nodes = until_sharing(user, 2)
    host.run(f"docker run -d --name theirs {rig.image} sleep 3000")
    containers = inspect_nodes(host)
    assert len(containers) == 2
    for container in containers:
        settings = container["HostConfig"]
        assert host.run(f"stat -c %U /proc/{container['State']['Pid']}") == "alice"
        assert settings["RestartPolicy"]["Name"] == "unless-stopped"
        assert settings["LogConfig"]["Config"]["max-size"] and settings["ShmSize"] >= 2**30
    assert "step" in user.run("logs", "node-2").stdout

    [killed] = [container for container in containers if container["Name"].endswith("node-1.1")]
    host.run(f"kill -9 {killed['State']['Pid']}")
    until(lambda: "resuming from step" in user.run("logs", "node-1", "-n", 100_000).stdout, "Docker has restarted it")
    assert user.nodes()["node-1"]["peer_id"] == nodes["node-1"]["peer_id"]

    nodes = user.until_nodes(lambda node: node["state"] == "training", "trains")
    [other] = [container["State"]["Pid"] for container in containers if container is not killed]
    host.run(f"kill -STOP $(grep -lsx 'PPid:.{other}' /proc/[0-9]*/status | cut -d/ -f3)")
    user.run("restart", "node-2")
    assert (
        int(re.search(r"resuming from step (\d+)", user.run("logs", "node-2", "-n", 9999).stdout)[1])
        >= nodes["node-2"]["step"]
    )
    assert user.json("doctor")["hosts"][0]["examined"]
    user.run("down")
    assert_learning_is_home(user, nodes)
    assert host.run("docker ps -a --format '{{.Names}} {{.State}}'") == "theirs running"

    # As root, whose containers must still not be root's; the runtime is now chosen without being named.
    user.run("up", "--host", host.address("root"), "--gpus", 1, "--runtime", "auto")
    [container] = inspect_nodes(host)
    assert host.run(f"stat -c %u /proc/{container['State']['Pid']}") == "10001"
    [resumed] = user.nodes().values()
    assert resumed["step"] > nodes[resumed["name"]]["step"]
    user.run("down")

    # `image build` makes the same image, so on this engine it finds the work done.
    address = Address.parse(host.address())
    with SshLink(Target.resolve(address, rig.key, user.folder, None), 30) as link, remote_engine(link, False) as engine:
        user.environment["DOCKER_HOST"] = f"unix://{engine._custom_adapter.socket_path}"
        assert user.json("image", "build", "--torch", "cu13")["image"] == container["Config"]["Image"]
        host.run("apt-get -qq install docker-registry")
        host.run(f"echo '{REGISTRY}' >/tmp/registry.yml; setsid -f docker-registry serve /tmp/registry.yml &>/dev/null")
        until(lambda: host.succeeds("</dev/tcp/127.0.0.1/5000"), "the registry listens")
        host.run("tar -c /etc/hostname | docker import - small")  # torch takes minutes to push
        push_image(engine, "small", "127.0.0.1:5000/me/node:1", print)
        host.run("docker rmi small 127.0.0.1:5000/me/node:1")
        pull_image(engine, "127.0.0.1:5000/me/node:1", print)
        assert has_image(engine, "127.0.0.1:5000/me/node:1")


def test_bad_hosts_get_a_message_each_and_the_good_one_goes_on(user, rig, tiny):
    good, locked, dead = rig.start(), rig.start(), f"root@127.0.0.1:{free_port()}"
    locked.run(f"echo '{make_key(user.folder / 'other').with_suffix('.pub').read_text()}' >/etc/ssh/rig-keys")
    user.has_key(rig.key)
    (user.home / ".ssh/config").write_text(f"Host box\n HostName 127.0.0.1\n Port {good.port}\n User root\n")
    hosts = ["--host", "box", "--host", locked.address(), "--host", dead]

    result = user.run("up", "--provider", "local", *hosts, "--yes", *tiny, code=1)

    assert f"{locked.address()}: it refused the SSH key for root" in result.stderr
    assert f"{dead}: cannot reach" in result.stderr
    states = {host["name"]: host["state"] for host in user.json("status")["hosts"]}
    assert states == {"local": "ready", "box": "ready", locked.address(): "failed", dead: "failed"}
    nodes = until_sharing(user, 2)

    good.container.pause()
    until(lambda: "unreachable" in user.run("status").stdout, "the host is seen to be silent")
    assert "--forget" in user.run("down", "--host", "box", code=1).stderr
    assert [one["host"] for one in user.json("identity", "list")].count("box") == 1
    user.run("down", "--host", "box", "--forget")
    good.container.unpause()

    # Its node is still running there, under an identity that is now free to move.
    [stray] = good.run("echo /root/.fleet/fleets/*/*").split()
    pid = good.run(f"cat {stray}/main.pid")
    user.run("up", "--host", "box")
    assert not good.succeeds(f"test -e /proc/{pid} -o -e {stray}")
    assert {node["peer_id"] for node in user.nodes().values()} == {node["peer_id"] for node in nodes.values()}
    user.run("down")
