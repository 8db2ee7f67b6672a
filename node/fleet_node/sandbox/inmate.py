"""What runs inside the sandbox. It is told no expected answer, and nothing that it says is trusted."""

import ast
import contextlib
import importlib
import json
import os
import sys
from typing import Any

from fleet_node.sandbox import plain

CHANNEL = 3


def say(message: Any) -> None:
    data = json.dumps(message).encode() + b"\n"
    while data:
        data = data[os.write(CHANNEL, data) :]


class _WithModules(dict[str, Any]):
    """Tests use `math` and `sys` without importing them."""

    def __missing__(self, name: str) -> Any:
        if name not in sys.stdlib_module_names:
            raise KeyError(name)
        return importlib.import_module(name)


def _is_demonstration(statement: ast.stmt) -> bool:
    call = statement.value if isinstance(statement, ast.Expr) else None
    is_print = isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and call.func.id == "print"
    return is_print or isinstance(statement, ast.Assert)


def _run_program(source: str, given: str) -> str:
    os.write(0, given.encode())
    os.lseek(0, 0, os.SEEK_SET)
    with contextlib.suppress(SystemExit):
        exec(source, {"__name__": "__main__"})
    with contextlib.suppress(ValueError):  # it may have closed it
        sys.stdout.flush()
    return os.pread(1, os.fstat(1).st_size, 0).decode(errors="replace")


def _answer(request: dict[str, Any], names: dict[str, Any]) -> list[Any]:
    if "input" in request:
        return [_run_program(request["source"], request["input"])]
    if request["source"]:
        tree = ast.parse(request["source"])
        tree.body = [statement for statement in tree.body if not _is_demonstration(statement)]
        exec(compile(tree, "<answer>", "exec"), names)
    names.update({name: plain.unpack(value) for name, value in request["given"].items()})
    return [plain.pack(eval(expression, names, _WithModules(names))) for expression in request["expressions"]]


def serve() -> None:
    """An exception ends the process, which is all that its keeper needs to know."""
    sys.modules["answer"] = module = type(sys)("answer")  # dataclasses look their module up
    names = vars(module)
    with open(CHANNEL, "rb", closefd=False) as requests:
        for line in requests:
            say(_answer(json.loads(line), names))
