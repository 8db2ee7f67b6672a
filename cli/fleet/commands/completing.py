"""What the shell offers on Tab."""

import contextlib
import glob
from collections.abc import Callable

import typer

from fleet.errors import FleetError

Completer = Callable[..., list[str]]


def fleets() -> list[str]:
    from fleet.store.fleets import every_store

    with contextlib.suppress(FleetError, OSError):
        return [store.name for store in every_store()]
    return []


def _names(context: typer.Context, *tables: str) -> list[str]:
    from fleet.store.fleets import Store

    with contextlib.suppress(FleetError, OSError):
        store = Store(context.params.get("name") or "default")
        return [record.name for table in tables for record in getattr(store, table).all()]
    return []


def hosts(context: typer.Context) -> list[str]:
    return _names(context, "hosts")


def nodes(context: typer.Context) -> list[str]:
    return _names(context, "nodes")


def hosts_and_nodes(context: typer.Context) -> list[str]:
    return _names(context, "hosts", "nodes")


def providers() -> list[str]:
    from fleet.environment import MARKETS

    return ["local", "ssh", *MARKETS, "any"]


def tasks(incomplete: str) -> list[str]:
    from fleet_node.contract.catalogue import TABLES, TASKS

    files = [path for path in glob.glob(f"{glob.escape(incomplete)}*") if path.endswith((*TABLES, ".py"))]  # noqa: PTH207
    return [name for name, entry in TASKS.items() if not entry.usage] + files
