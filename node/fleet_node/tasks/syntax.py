"""Reading Python without running it."""

import ast
import threading
import warnings

LONGEST = 64 * 1024
_PARSING = threading.Lock()  # some releases of CPython 3.11 count the depth of all threads' trees as one
_UNTIDY = (ast.Global, ast.Nonlocal)
_BLOCKS = (ast.If, ast.For, ast.While, ast.Try, ast.With)
_DEEPEST = 3

warnings.filterwarnings("ignore", module="<unknown>")  # of odd escapes in the text that is parsed


def parse(source: str) -> ast.Module | None:
    try:
        with _PARSING:
            return ast.parse(source) if len(source) <= LONGEST else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def quality(source: str) -> float:
    """The share of five habits that the code keeps. They are read from its tree, so no comment can feign one."""
    if not (tree := parse(source)):
        return 0.0
    nodes = list(ast.walk(tree))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    used = {name.id for name in names if isinstance(name.ctx, ast.Load)}
    imported = {(node.asname or node.name).partition(".")[0] for node in nodes if isinstance(node, ast.alias)}
    depth: dict[ast.AST, int] = {tree: 0}
    for node in nodes:
        depth |= {child: depth[node] + isinstance(child, _BLOCKS) for child in ast.iter_child_nodes(node)}
    habits = [
        imported <= used,
        {name.id for name in names if not name.id.startswith("_")} <= used,
        not any(isinstance(node, _UNTIDY) for node in nodes),
        not any(isinstance(node, ast.ExceptHandler) and node.type is None for node in nodes),
        max(depth.values()) <= _DEEPEST,
    ]
    return sum(habits) / len(habits)


def without_prose(source: str) -> str | None:
    """For a model to judge: comments and docstrings could plead with it. None unless it is code that does something."""
    if not (tree := parse(source)):
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value = ast.Constant(...)
    try:
        return ast.unparse(tree) if any(isinstance(node, ast.Return | ast.Call) for node in ast.walk(tree)) else None
    except (RecursionError, ValueError):
        return None
