"""A simulator of OctaSpace's current API. With a rig, each rental is a container with sshd."""

import json
import re
import threading
import time
import uuid
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "octa_ak_planted-secret-5d1c"
_ORDER_FIELDS = {
    *("node_number", "image", "app", "disk_size", "ssh", "envs", "ports", "http_ports"),
    *("entrypoint", "args", "startup_script", "fm"),
}


def machine(number, usd, gpus=1, model="NVIDIA GeForce RTX 3090", vram_mib=24576, **changes):
    card = {"model": model, "mem_total_mb": vram_mib, "core_clock": "null", "mem_clock": 9000, "power_limit": 350}
    return {
        "node_number": number,
        "base_price": round(usd * 1e6),
        "storage_price": 100,
        "traffic_price": 100,
        "min_rent_minutes": 0,
        "gpus": [card | {"pcie_link_gen": 4, "pcie_link_width": 16, "tuned": False}] * gpus,
        "gpu_vendor": "nvidia",
        "cuda_version": "13.0",
        "arch": "x86_64",
        "memory": 64 * 2**30,
        "disk": 500 * 2**30,
        "free_ports": 0,
        "cpu_cores": 16,
        "net_down_mbps": 500,
        "net_up_mbps": 500,
        "reliability": {"uptime": 99.0},
    } | changes


class Octa:
    """`faults[route]` lists what goes wrong with the next calls of a route. A fault is one of:

    a status and message, which refuse the call; "hang-up" or "garble", which spoil the reply of a call that took
    effect; "lose", which drops the call; or a function, which runs after the call took effect and before the reply.
    """

    def __init__(self, machines, rig=None):
        self.machines, self.rig, self.key = list(machines), rig, KEY
        self.balance = 50_000_000
        self.sessions, self.hosts, self.orders = {}, {}, []
        self.unlisted = set()
        self.lists_late = False
        self.faults = defaultdict(list)
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.simulator = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def offers(self, _):
        taken = {session["node_number"] for session in list(self.sessions.values())}
        return 200, [one for one in self.machines if one["node_number"] not in taken]

    def account(self, _):
        return 200, {"balance": self.balance, "currency": "USD", "decimals": 6}

    def create(self, order):
        if unknown := set(order) - _ORDER_FIELDS:
            return 400, {"message": f"unknown field {unknown.pop()}"}
        with self._lock:
            chosen = next((one for one in self.offers(None)[1] if one["node_number"] == order["node_number"]), None)
            if chosen is None:
                return 400, {"message": "Node not available"}
            if self.balance <= 0:
                return 400, {"message": "Insufficient balance"}
            self.orders.append(order)
            id = self.add_session(order["node_number"], order.get("envs", {}))
        if self.lists_late:
            self.unlisted.add(id)
        if self.rig:
            threading.Thread(target=self._boot, args=(id, chosen, order), daemon=True).start()
        return 201, {"uuid": id}

    def add_session(self, node_number, envs):
        id = str(uuid.uuid4())
        self.sessions[id] = {
            "uuid": id,
            "service": "compute",
            "status": "starting",
            "progress": "Prepare node",
            "node_number": node_number,
            "envs": envs,
            "ssh": {"direct": None, "proxy": None, "web": None},
            "started_at": round(time.time() * 1000),
            "charge_amount": 0,
            "base_price": None,
            "storage_price": None,
            "node_hw": None,
            "ports": {},
            "fm": None,
        }
        return id

    def _boot(self, id, chosen, order):
        cards = [(gpu["model"], gpu["mem_total_mb"], gpu["mem_total_mb"] - 450, 8.6) for gpu in chosen["gpus"]]
        host = self.rig.start(chosen.get("real_cards", cards))
        with self._lock:
            if id not in self.sessions:
                return host.remove()
            self.hosts[id] = host
            proxy = {"host": "127.0.0.1", "port": host.port, "user": "root"} if order.get("ssh") else None
            self.sessions[id] |= {"status": "ready", "progress": "Service configured"}
            self.sessions[id] |= {"ssh": {"direct": None, "proxy": proxy, "web": None}}
            self.sessions[id] |= {key: chosen[key] for key in ("base_price", "storage_price")}
        return None

    def list(self, _):
        for session in (sessions := [*self.sessions.values()]):
            hours = (time.time() - session["started_at"] / 1000) / 3600
            session["charge_amount"] = round((session["base_price"] or 0) * hours)
        return 200, [session for session in sessions if session["uuid"] not in self.unlisted]

    def info(self, _, id):
        is_known = id in self.sessions and id not in self.unlisted
        return (200, self.sessions[id]) if is_known else (404, {"message": "Session not found"})

    def stop(self, _, id):
        """As at the real service, the rental goes a little after the call."""
        if (reply := self.info(None, id))[0] != 200:
            return reply
        threading.Timer(0.05, self.delete, args=(id,)).start()
        return 200, {"uuid": id}

    def delete(self, id):
        with self._lock:
            if host := self.hosts.pop(id, None):
                host.remove()
            self.sessions.pop(id, None)


_ROUTES = {
    "offers": "GET /services/compute",
    "account": "GET /accounts/balance",
    "create": "POST /services/compute",
    "list": "GET /sessions",
    "info": r"GET /services/([\w-]+)/info",
    "stop": r"POST /services/([\w-]+)/stop",
}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        simulator = self.server.simulator
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length") or 0)) or "null")
        matches = {name: re.fullmatch(pattern, f"{self.command} {self.path}") for name, pattern in _ROUTES.items()}
        route = next((name for name, match in matches.items() if match), None)
        if route is None:
            return self._reply(404, {"message": "Not found"})
        if self.headers.get("Authorization") != f"Bearer {simulator.key}":
            return self._reply(401, {"message": "Invalid bearer token"})
        fault = simulator.faults[route].pop(0) if simulator.faults[route] else None
        if isinstance(fault, tuple):
            return self._reply(fault[0], {"message": fault[1]})
        if fault == "lose":
            return None
        status, reply = getattr(simulator, route)(body, *matches[route].groups())
        if callable(fault):
            fault()
        return None if fault == "hang-up" else self._reply(status, reply, garbled=fault == "garble")

    do_POST = do_GET

    def _reply(self, status, reply, garbled=False):
        data = json.dumps(reply).encode()[: 1 if garbled else None]
        try:
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            if status == 429:
                self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(data)
        except ConnectionError:  # the test has killed the caller
            pass

    def log_message(self, *_):
        pass
