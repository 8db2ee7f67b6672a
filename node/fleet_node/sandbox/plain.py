"""Values as they cross the sandbox's wall. Only their contents do, so no object's own `==` is ever asked."""

import numbers
from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from typing import Any


class Opaque:
    """Any other object. It equals nothing."""

    def __init__(self, is_true: bool) -> None:
        self._is_true = bool(is_true)

    def __bool__(self) -> bool:
        return self._is_true


_COLLECTIONS = (list, tuple, set, frozenset)
_MAKERS: dict[str, Callable[[list[Any]], Any]] = {
    **{kind.__name__: kind for kind in (*_COLLECTIONS, dict, bytes)},
    "iterator": iter,
    "complex": lambda parts: complex(*parts),
    "ratio": lambda parts: Fraction(*map(int, parts)),
    "long": lambda parts: int(parts[0], 16),  # Python limits the decimal digits that it converts
    "object": lambda parts: Opaque(*parts),
}


def pack(value: Any) -> Any:
    """As JSON can hold it: a scalar, or a list that begins with its kind."""
    if isinstance(value, int) and not -(2**64) < value < 2**64:
        return ["long", hex(value)]
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return ["dict", *map(pack, value.items())]
    if isinstance(value, bytes | bytearray):
        return ["bytes", *value]
    if isinstance(value, complex):
        return ["complex", value.real, value.imag]
    if isinstance(value, numbers.Rational | Decimal):
        return ["ratio", *map(pack, Fraction(value).as_integer_ratio())]
    if isinstance(value, Iterable):
        kind = next((kind.__name__ for kind in _COLLECTIONS if isinstance(value, kind)), "iterator")
        return [kind, *map(pack, value)]
    return ["object", bool(value)]


def unpack(packed: Any) -> Any:
    """Raises ValueError for what `pack` could not have made."""
    try:
        return _unpack(packed)
    except (LookupError, TypeError, ArithmeticError, RecursionError) as error:
        raise ValueError("not a packed value") from error


def _unpack(packed: Any) -> Any:
    if isinstance(packed, dict):
        raise TypeError
    if not isinstance(packed, list):
        return packed
    kind, parts = packed[0], [_unpack(part) for part in packed[1:]]
    return _MAKERS[kind](parts)
