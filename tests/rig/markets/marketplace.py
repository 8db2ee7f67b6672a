"""What the simulators share: machines, rentals that boot on the rig, an account, and faults on demand."""

import json
import re
import secrets
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field

from tests.rig.markets.server import serve

CLOSED_PORT = 9
STAND_IN_PORT = 10_000
"""Without a rig, a booted rental is listed at this port plus the number of cards that it really has."""


@dataclass
class Machine:
    id: str
    usd: float
    gpus: int = 1
    model: str = "NVIDIA GeForce RTX 3090"
    vram_mib: int = 24576
    real_gpus: int | None = None
    """Where it has fewer cards than it is sold with."""
    part_of: str | None = None
    """Offers that are part of one machine remove each other."""
    wire: dict = field(default_factory=dict)
    """Fields of the offer to replace, as the provider spells them."""

    @property
    def is_nvidia(self):
        return self.model.startswith("NVIDIA")


@dataclass
class Rented:
    id: str
    machine: Machine
    tags: object
    disk_gb: int
    started_at: float
    listed_from: float = 0.0
    state: str = "starting"
    port: int | None = None
    host: object = None
    secret: str = field(default_factory=lambda: f"planted-{secrets.token_hex(16)}")
    """A credential of the rental's own, which the provider puts in its replies."""
    wire: dict = field(default_factory=dict)
    asked_ports: tuple = ()

    @property
    def mapped(self):
        """Beside SSH. Nothing listens there, as behind a firewall that the provider does not know of."""
        return {port: CLOSED_PORT for port in self.asked_ports if port != 22 and self.state == "running"}


class Marketplace:
    """`faults[route]` lists what goes wrong with a route's next calls, and `faults["any"]` with the next of all."""

    url_variable = key_variable = key = None
    routes = {}
    """Patterns of "METHOD path", by the name of the method that answers. All have offers, account, create, list and
    release."""
    keyless = ("offers",)

    def __init__(self, machines, rig=None):
        self.rig, self.clock = rig, time
        self._lock = threading.RLock()
        self.reset(machines)
        self._server = serve(self)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def reset(self, machines):
        with self._lock:
            self.machines, self.balance = list(machines), 50.0
            self.rentals, self.orders, self.calls, self._due = {}, [], [], []
            self.released = set()
            """Every id that a release has named."""
            self.faults = defaultdict(list)
            self.canned = {}
            """Replies to give in place of a route's own."""
            self.boots_at_once, self.listing_lag = False, 0
            self.on_create = lambda: None

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    @property
    def environment(self):
        return {self.url_variable: self.url, self.key_variable: self.key}

    def route(self, call):
        matches = {name: re.fullmatch(pattern, f"{call.method} {call.path}") for name, pattern in self.routes.items()}
        return next(((name, match.groups()) for name, match in matches.items() if match), (None, ()))

    def is_authorised(self, call, route, arguments):
        return call.headers.get("Authorization") == f"Bearer {self.key}"

    def error(self, message):
        return {"message": message}

    def take(self, call):
        """The call's fault, and a function that gives it its effect and returns the status and body."""
        with self._lock:
            self.catch_up()
            route, arguments = self.route(call)
            if route is None:
                return (404, "Not found"), None
            is_anonymous = route in self.keyless and "Authorization" not in call.headers
            if not (is_anonymous or self.is_authorised(call, route, arguments)):
                return (401, "Invalid bearer token"), None
            self.calls.append(route)
            waiting = self.faults[route] or self.faults["any"]
            fault = waiting.pop(0) if waiting else None

        def act():
            with self._lock:
                status, reply = self.canned.get(route) or getattr(self, route)(call, *arguments)
                return status, json.dumps(reply).encode()

        return fault, act

    def later(self, seconds, act):
        with self._lock:
            self._due.append((self.clock.time() + seconds, act))

    def catch_up(self):
        with self._lock:
            now = self.clock.time()
            due, self._due = [one for one in self._due if one[0] <= now], [one for one in self._due if one[0] > now]
            for when, act in due:
                known = set(self.rentals)
                act()
                for id in set(self.rentals) - known:  # it was made then, though nobody looked until now
                    self.rentals[id].listed_from = when + self.listing_lag

    def free(self):
        taken = {one.machine.part_of or one.machine.id for one in self.rentals.values()}
        return [machine for machine in self.machines if (machine.part_of or machine.id) not in taken]

    def free_machine(self, id):
        return next((machine for machine in self.free() if machine.id == str(id)), None)

    def listed(self):
        return {id: one for id, one in self.rentals.items() if one.listed_from <= self.clock.time()}

    def hours(self, rented):
        return (self.clock.time() - rented.started_at) / 3600

    def tags_of(self, fleet_id, intent):
        return f"fleet-{fleet_id}-{intent}"

    def add_rental(self, tags=None, machine=None, disk_gb=30):
        """As the console or another tool would make it."""
        with self._lock:
            machine = machine or Machine(str(secrets.randbelow(10**8)), 1.0)
            rented = Rented(self.new_id(), machine, tags, disk_gb, self.clock.time())
            self.rentals[rented.id] = rented
            return rented

    def accept(self, order, machine, tags, disk_gb, ports):
        self.orders.append(order)
        rented = self.add_rental(tags, machine, disk_gb)
        rented.listed_from, rented.asked_ports = self.clock.time() + self.listing_lag, tuple(map(int, ports))
        if self.rig:
            threading.Thread(target=self._boot, args=(rented, order), daemon=True).start()
        elif self.boots_at_once:
            rented.state, rented.port = "running", STAND_IN_PORT + len(self.cards(machine))
        self.on_create()
        return rented

    def cards(self, machine):
        count = machine.gpus if machine.real_gpus is None else machine.real_gpus
        return [(machine.model, machine.vram_mib, machine.vram_mib - 450, 8.6)] * count

    def start_host(self, rented, order):
        """Returns the host, and the port that its SSH is published on."""
        host = self.rig.start(self.cards(rented.machine))
        return host, host.port

    def _boot(self, rented, order):
        host, port = self.start_host(rented, order)
        with self._lock:
            rented.host, rented.port, rented.state = host, port, "running"
            if rented.id not in self.rentals:
                host.remove()

    @property
    def hosts(self):
        return [rented.host for rented in self.rentals.values() if rented.host]

    def end(self, id):
        """What a release does. False if the service does not know the rental, or not yet."""
        self.released.add(id)
        if is_known := id in self.listed():
            self.delete(id)
        return is_known

    def delete(self, id):
        with self._lock:
            if (rented := self.rentals.pop(id, None)) and rented.host:
                rented.host.remove()
