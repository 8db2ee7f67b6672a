"""Letting another person's fleet into the swarm, and joining theirs."""

import base64
import re
import secrets
import zlib
from collections.abc import Iterable

from fleet import config
from fleet.errors import BadInput, FleetError, unknown
from fleet.plan import swarm
from fleet.store import keys
from fleet.store.fleets import Store, unused_name
from fleet.store.keys import Invitation
from fleet_node.contract.catalogue import TASKS, TaskName, mark_of, title_of
from fleet_node.contract.roster import MOST_GUESTS
from fleet_node.contract.signing import public_half

_PREFIX = "fleet-invitation-"
_MOST_BYTES = 16 * 1024
_DOORS_NAMED = 6


def _text(invitation: Invitation) -> str:
    return _PREFIX + base64.urlsafe_b64encode(zlib.compress(invitation.model_dump_json().encode())).decode().rstrip("=")


def _parsed(option: config.Option) -> Invitation:
    """Mail may have broken it into lines."""
    text, unpacker = re.sub(r"\s", "", "".join(option.words)), zlib.decompressobj()
    try:
        packed = base64.urlsafe_b64decode(text.removeprefix(_PREFIX) + "==")
        invitation = Invitation.model_validate_json(unpacker.decompress(packed, _MOST_BYTES))
        if unpacker.eof:
            return invitation
    except (ValueError, zlib.error):  # not chained: the message would quote the secret
        pass
    if not text.startswith(_PREFIX):
        raise BadInput(f"{option.origin}: expected what `fleet invite` prints, which begins with {_PREFIX}, or none")
    raise BadInput(f"{option.origin}: the invitation is cut short, changed or from a newer fleet; copy it again whole")


def invite(store: Store, guest: str | None) -> tuple[str, str]:
    """The guest's name, and its invitation."""
    if guest is not None and not re.fullmatch(r"\w[\w .@-]{0,63}", guest):
        raise BadInput(f"{guest!r}: name the guest with up to 64 letters, digits, spaces and . @ - _")
    store.fleet()
    with store.transaction():
        held, placed = keys.load_swarm(store.name), store.placed_nodes()
        tasks = [node.run.task for nodes in placed.values() for node in nodes if node.run]
        if held.joined:
            raise BadInput(f"fleet {store.name} is a guest itself; only the fleet that invited it can invite others")
        if not tasks:
            raise BadInput(f"fleet {store.name} has no node; `fleet up` starts some")
        if not (doors := swarm.doors(store.hosts.all(), placed)):
            raise FleetError("no host has a port that a guest could call; add one with --host, or rent one that has")
        if (guest := guest or unused_name("guest", held.guests)) in held.guests:
            raise BadInput(f"{guest} has an invitation; end it first with `fleet invite --withdraw`")
        if len(held.guests) >= MOST_GUESTS:
            raise BadInput(f"a swarm takes at most {MOST_GUESTS} guests; end one with `fleet invite --withdraw`")
        own, theirs = held.secret or secrets.token_hex(32), secrets.token_hex(32)
        keys.save_swarm(store.name, held.but(secret=own, guests=held.guests | {guest: public_half(theirs)}))
        store.add_incident(f"{guest} was invited", is_news=False)
    named = tuple(doors.values())[:_DOORS_NAMED]
    return guest, _text(Invitation(founder=public_half(own), secret=theirs, task=mark_of(tasks[0]), doors=named))


def guests(store: Store) -> list[str]:
    store.fleet()
    return list(keys.load_swarm(store.name).guests)


def withdraw(store: Store, guest: str) -> None:
    with store.transaction():
        if guest not in (names := guests(store)):
            raise BadInput(f"{guest!r} has no invitation; {unknown(guest, names) if names else 'nobody has'}")
        held = keys.load_swarm(store.name)
        keys.save_swarm(store.name, held.but(guests={name: key for name, key in held.guests.items() if name != guest}))
        store.add_incident(f"the invitation of {guest} was withdrawn", is_news=False)


def chosen(store: Store, options: config.Options) -> Invitation | None:
    """The one that the fleet will have joined after this `up`."""
    held = keys.load_swarm(store.name)
    if (option := options.get("join")) is None:
        return held.joined
    if held.guests and not option.is_reset:
        raise BadInput(f"{option.origin}: fleet {store.name} has guests of its own; join with another --name")
    return None if option.is_reset else _parsed(option)


def task_option(invitation: Invitation) -> config.Options:
    """Only one of fleet's own tasks, so that an invitation cannot name a file or a server."""
    entry = TASKS.get(kind := TaskName.parse(invitation.task).kind)
    return {"task": config.Option(kind, "--join")} if entry and not entry.usage else {}


def require_its_task(invitation: Invitation, tasks: Iterable[str]) -> None:
    for task in (task for task in tasks if mark_of(task) != invitation.task):
        theirs = TaskName.parse(invitation.task).kind
        raise BadInput(
            f"the swarm trains on other problems ({theirs}) than this fleet would ({title_of(task)}); "
            "give --task the same task or file as the inviter has, or leave with --join none"
        )


def remember(store: Store, invitation: Invitation | None) -> None:
    with store.transaction():
        if (held := keys.load_swarm(store.name)).joined != invitation:
            keys.save_swarm(store.name, held.but(joined=invitation))
