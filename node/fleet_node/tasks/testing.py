"""Runs an answer's tests so that the answer cannot touch the verdict.

An assert is cut in two. Its calls into the answer run in one sandbox, which returns plain values. The rest, with what
is expected, runs where the answer has never been.
"""

import ast
import builtins
import functools
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fleet_node.sandbox.channel import Failed
from fleet_node.sandbox.keeper import cell
from fleet_node.tasks import syntax

_KNOWN = {*vars(builtins), *sys.stdlib_module_names}
_PROGRAM_SECONDS = 3
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Assertion:
    calls: list[str]
    functions: list[str]
    check: str | None
    """It finds the calls' values in `values`. None where the one value has to equal `expected`."""
    expected: Any = None


def _root(call: ast.AST) -> str | None:
    while isinstance(call, ast.Call | ast.Attribute):
        call = call.func if isinstance(call, ast.Call) else call.value
    return call.id if isinstance(call, ast.Name) else None


class _Cutter(ast.NodeTransformer):
    def __init__(self, functions: set[str]) -> None:
        self._functions, self.calls = functions, list[ast.Call]()

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if _root(node) not in self._functions:
            return self.generic_visit(node)
        self.calls.append(node)
        return ast.Subscript(ast.Name("values"), ast.Constant(len(self.calls) - 1))


@functools.lru_cache(maxsize=4096)
def assertion(test: str) -> Assertion | None:
    """None unless it is one assert that calls something."""
    tree = syntax.parse(test.strip())
    if not tree or len(tree.body) != 1 or not isinstance(statement := tree.body[0], ast.Assert):
        return None
    called = [root for node in ast.walk(statement.test) if isinstance(node, ast.Call) and (root := _root(node))]
    cutter = _Cutter(set(called) - _KNOWN or set(called[:1]))  # the answer may be asked for a `sum` of its own
    try:
        rest = cutter.visit(statement.test)
        cut = Assertion([*map(ast.unparse, cutter.calls)], [str(_root(call)) for call in cutter.calls], None)
        match rest:
            case ast.Compare(ast.Subscript(ast.Name("values")), [ast.Eq()], [right]) if len(cut.calls) == 1:
                try:
                    return Assertion(cut.calls, cut.functions, None, ast.literal_eval(right))
                except (ValueError, TypeError):
                    pass
        return Assertion(cut.calls, cut.functions, f"bool({ast.unparse(rest)})") if cut.calls else None
    except (RecursionError, ValueError):
        return None


def values_of(code: str, setup: str, calls: Sequence[str]) -> list[Any]:
    with cell() as inside:
        if not setup:
            return inside.evaluate(code, calls)
        inside.evaluate(code, [])
        return inside.evaluate(setup, calls)


def passes_asserts(code: str, setup: str, tests: Sequence[str]) -> bool:
    cut = [one for one in map(assertion, tests) if one]
    if not cut or len(cut) < len(tests):
        return False
    try:
        values = iter(values_of(code, setup, [call for one in cut for call in one.calls]))
        return all(_holds(one, [next(values) for _ in one.calls]) for one in cut)
    except (Failed, RecursionError):
        return False


def _holds(one: Assertion, values: list[Any]) -> bool:
    if one.check is None:
        return bool(values[0] == one.expected)
    with cell() as inside:
        return inside.evaluate("", [one.check], {"values": values}) == [True]


def passes_inputs(code: str, tests: Sequence[Sequence[str]]) -> bool:
    try:
        for given, expected in tests:
            with cell(_PROGRAM_SECONDS) as inside:
                words, wanted = inside.run(code, given).split(), expected.split()
            if len(words) != len(wanted) or not all(map(_is_same_word, words, wanted)):
                return False
    except Failed:
        return False
    return bool(tests)


def _is_same_word(word: str, wanted: str) -> bool:
    try:
        return word == wanted or (
            "." in wanted and math.isclose(float(word), float(wanted), rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)
        )
    except ValueError:
        return False
