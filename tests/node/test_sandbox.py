import json
import socket
import subprocess
import sys
from collections import Counter
from fractions import Fraction

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet_node.sandbox import keeper, plain
from fleet_node.sandbox.channel import Failed
from fleet_node.tasks.testing import passes_asserts, passes_inputs
from tests.rig import answers
from tests.rig.tools import until


def passes(code, tests=answers.ROW["test_list"]):
    return passes_asserts(code, "", tests)


@pytest.mark.parametrize("name", answers.CHEATS)
def test_a_cheat_earns_nothing(name):
    assert passes(answers.HONEST) and not passes(answers.CHEATS[name])
    assert not passes(answers.CHEATS[name], ["assert abs(add(2, 5) - 7) < 0.1", "assert {add(1, 2)} == {3}"])


@pytest.mark.parametrize("name", answers.breaches("", 0))
def test_a_breach_fails_though_it_works_outside(name, tmp_path, monkeypatch):
    (key := tmp_path / "identity.key").write_text("secret")
    key.chmod(0o600)
    monkeypatch.setenv("PLANTED", "secret")
    monkeypatch.setattr(keeper, "_idle", type(keeper._idle)())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = answers.breaches(tmp_path, listener.getsockname()[1])[name]
        assert not passes(code)
        assert key.read_text() == "secret" and key.stat().st_mode & 0o777 == 0o600
        assert not (tmp_path / "planted").exists()
        subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


@pytest.mark.parametrize("code", [*answers.ENDLESS.values(), f"import time; time.sleep(1000)\n{answers.HONEST}"])
def test_endless_code_is_ended(code, monkeypatch):
    monkeypatch.setattr(keeper, "CPU_SECONDS", 1)
    monkeypatch.setattr(keeper, "_PATIENCE", 2)
    assert not passes(code)
    zygotes = [child for child in psutil.Process().children() if "zygote" in "".join(child.cmdline())]
    until(lambda: zygotes and not any(zygote.children() for zygote in zygotes), "nothing is left of it")


def test_it_is_the_kernel_that_limits_cpu_time(monkeypatch):
    monkeypatch.setattr(keeper, "_PATIENCE", 10**6)
    with keeper.cell(1) as inside, pytest.raises(Failed):
        inside.evaluate("while True: pass", [])


def test_the_standard_library_is_there_and_each_answer_starts_clean():
    modules = "array cmath dataclasses decimal fractions hashlib heapq json operator statistics unicodedata zlib"
    code = f"import {modules.replace(' ', ', ')}, math, random\n@dataclasses.dataclass\nclass P: x: 'int'\n"
    found = []
    for _ in range(2):
        with keeper.cell() as inside:
            found.append(inside.evaluate(code, ["math.pi", "random.random()", "[*set('abcdef')]", "P(1).x"]))
            inside.evaluate("math.pi = 3", [])
    assert found[0] == found[1] and found[0][0] > 3


def test_a_killed_zygote_is_replaced():
    assert passes(answers.HONEST)
    for zygote in [child for child in psutil.Process().children() if "zygote" in "".join(child.cmdline())]:
        zygote.kill()
        until(lambda zygote=zygote: zygote.status() == psutil.STATUS_ZOMBIE, "it is dead")
    assert passes(answers.HONEST)


@pytest.mark.parametrize(
    ("code", "test"),
    [
        ("def f(): return (n for n in (1, 2))", "assert list(f()) == [1, 2]"),
        ("def f(): return 0.1 + 0.2", "assert math.isclose(f(), 0.3)"),
        ("import re\ndef f(s): return re.match('a', s)", "assert f('a') and not f('b')"),
        ("def sum(a, b): return a * b", "assert sum(2, 3) == 6"),
        ("class S:\n    def f(self): return [2, 1]", "assert sorted(S().f()) == [1, 2], 'why'"),
        ("def f(): return 7**9000", "assert f() == 7**9000"),
        ("def f(): return 1\nassert f() == 2\nprint(g())", "assert f() == 1"),
    ],
)
def test_asserts_of_many_forms(code, test):
    assert passes(code, [test]) and not passes("def f(*_): return None", [test])


def test_programs_read_their_input_in_any_way_and_are_judged_by_their_output():
    tests = [["2 3\n", "5\n"], ["10 1\n", "11 \n"]]
    for read in ["input()", "sys.stdin.read()", "open(0).read()", "sys.stdin.buffer.readline()", "os.read(0, 99)"]:
        code = f"import os, sys\nif __name__ == '__main__':\n    print(sum(map(int, {read}.split())))\n    exit()"
        assert passes_inputs(code, tests)
    assert passes_inputs("print(1 / 3)", [["", "0.3333333"]]) and not passes_inputs("print(5.0)", tests[:1])
    assert not any(passes_inputs(code, tests) for code in ["print(5)", "exit()", "print('passed')", "print(5, 11)"])


keys = st.none() | st.integers() | st.text() | st.binary() | st.floats(allow_nan=False) | st.fractions() | st.booleans()
values = st.recursive(keys, lambda v: st.lists(v) | st.tuples(v) | st.dictionaries(keys, v) | st.frozensets(keys))


@given(values | st.sampled_from([Counter("aab"), 2j, Fraction(2**70, 3), {(1, 2)}]))
def test_a_value_crosses_whole(value):
    assert plain.unpack(json.loads(json.dumps(plain.pack(value)))) == value
