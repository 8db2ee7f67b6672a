import pytest

from fleet import config
from fleet.errors import BadInput
from fleet.ops import listed_hosts
from fleet.ops.proposal import owned_hosts
from fleet.settings import Settings

CLEAN = "root@203.0.113.7:40022\nme@box\n"
EXPECTED = [("203.0.113.7", "root", 40022), ("box", "me", None)]


@pytest.fixture
def read(tmp_path):
    def read(content, name="hosts.txt", **flags):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        options = config.from_flags({"inventory": str(tmp_path / name), **flags})
        return owned_hosts(config.apply(listed_hosts.among(options, Settings()), Settings()))

    (tmp_path / "my key").touch()
    return read


def addresses(hosts):
    return [(host.address.host, host.address.user, host.address.port) for host in hosts]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "  \r\n\r\n"),
        CLEAN.replace("\n", "\r"),
        "My GPU hosts\n" + CLEAN + CLEAN,
        "Rentals:\n- root@203.0.113.7:40022  # the big one\n- me@box",
        " root@203.0.113.7:40022; me@box;",
        "ssh -p 40022 root@203.0.113.7 -L 8080:localhost:8080\n$ SSH box -l me -o StrictHostKeyChecking=no\n",
        "ssh\N{NO-BREAK SPACE}-o Port=40022 root@203.0.113.7\nssh://me@box",
        "host,port,user\n203.0.113.7,40022,root\nbox,,me\n",
        'Hosts for May;;;\r\n;;;\r\n"IP Address";"SSH Port"; User ;Note\r\n203.0.113.7;40022;root;a, b\r\nbox;;me;\r\n',
        "Host\tPort\nroot@203.0.113.7\t40022\nme@box\t\n",
        "HOST  USER  PORT\n203.0.113.7  root  40022\nbox  me\n",
        "Hosts\n" + CLEAN,
        "Hosts\nhost,port,user\n203.0.113.7,40022,root\nbox,,me\n",
        "\ufeff[gpus]\r\nbig ansible_host=203.0.113.7 ansible_port=40022 ansible_user=root\r\n\r\nbox\r\n"
        "[all:vars]\r\nansible_ssh_user=me\r\n",
        "all:\n  vars: {ansible_user: me}\n  children:\n    gpus:\n      hosts:\n"
        "        203.0.113.7: {ansible_port: 40022, ansible_user: root}\n        box:\n",
    ],
)
def test_a_list_as_people_keep_it_gives_the_same_hosts(read, content):
    assert addresses(read(content)) == EXPECTED


def test_each_host_keeps_its_own_key_and_the_flags_add_to_the_list(read, tmp_path):
    hosts = read("ssh root@a -i 'my key'\n2001:db8::7\n", host=["ssh -p 23 c", "d"], ssh_key="/other")
    assert {host.name: str(host.ssh_key) for host in hosts} == {
        "root@a": str(tmp_path / "my key"),
        **dict.fromkeys(["[2001:db8::7]", "c:23", "d"], "/other"),
    }


def test_ansibles_ranges_and_group_vars_count(read, tmp_path):
    (tmp_path / "group_vars").mkdir()
    (tmp_path / "group_vars/gpus.yml").write_text("ansible_user: me\n")
    assert [host.name for host in read("[gpus]\nbox[01:03]\n")] == ["me@box01", "me@box02", "me@box03"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "lists no host"),
        ("box\nssh -J gateway root@a", "line 2: put a jump host"),
        ("box\nssh root@a -i missing", "line 2: there is no key file"),
        ("box\nssh root@a:22 -p 23", "line 2: it has two ports"),
        ("box\nssh root@a nvidia-smi", "line 2: expected one host"),
        ("203.0.113.7,40022", "line 1: a number alone is no host"),
        ("box\nnot a host", "line 2: expected user@address:port"),
        ("host,port\nbox,many", "line 2: 'many' is not a port"),
        ("[gpus]\nbox ansible_user='a b'", "line 2: box: 'a b' is not a user"),
        ("[gpus]\nbox nonsense", "Ansible cannot read .*hosts.txt"),
        ("[gpus]\nbox[1:99999999]", "limit of 1024"),
        pytest.param("\n".join(f"box{n}" for n in range(50_000)), "limit of 1024", id="many"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_list_gets_the_line_and_the_cause(read, content, message):
    with pytest.raises(BadInput, match=message):
        read(content)


def test_an_alias_that_could_be_a_heading_is_still_a_host(read):
    assert [host.name for host in read("server\nbox\nhost\n")] == ["server", "box", "host"]
