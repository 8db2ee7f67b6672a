"""Reading marketplaces' replies: strictly where money depends on a value, and forgivingly elsewhere."""

import contextlib
import functools
import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from fleet.errors import ProviderError
from fleet.market import Order
from fleet.settings import Address

Shape = TypeVar("Shape")
_TAG = re.compile(r"fleet-([0-9a-f]{12})-([0-9a-f]{16})")
_adapter: Any = functools.cache(TypeAdapter)


def _or_none(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(None if value in ("", "null") else value)
    except ValidationError:
        return None


Maybe = Annotated[Shape | None, WrapValidator(_or_none)]
"""None for whatever cannot be read, such as the text "null"."""
Amount = Annotated[float, Field(ge=0, lt=1e15)]
Cards = Annotated[int, Field(ge=1, le=64)]
Label = Annotated[str, Field(max_length=200)]
Id = Annotated[
    str,
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
    Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"),
]
"""Safe in a URL."""


def read(title: str, shape: type[Shape], reply: Any) -> Shape:
    try:
        value: Shape = _adapter(shape).validate_python(reply)
    except ValidationError as error:
        first = error.errors()[0]
        # Not chained: pydantic's own message quotes the reply, which holds credentials.
        raise ProviderError(f"{title}'s reply is not as expected at {first['loc']}: {first['msg']}") from None
    return value


def readable(shape: type[Shape], items: Iterable[Any]) -> Iterator[Shape]:
    """One odd offer must not hide the market."""
    for item in items:
        with contextlib.suppress(ValidationError):
            yield _adapter(shape).validate_python(item)


def address(host: object, port: object, user: object) -> Address | None:
    if isinstance(host, str) and port:
        with contextlib.suppress(ValidationError):
            return Address.model_validate({"host": host.strip(), "port": port, "user": user})
    return None


def name_for(order: Order) -> str:
    """The tags, for providers that keep one name for a rental."""
    return f"fleet-{order.fleet_id}-{order.intent}"


def tags_in(name: str | None) -> tuple[str, str] | tuple[None, None]:
    match = _TAG.fullmatch((name or "").strip())
    return (match[1], match[2]) if match else (None, None)
