"""QuickPod: two families of routes, GETs that destroy, 403 for "gone", private keys in the list, and a gateway."""

import re
import socket
import threading
import uuid

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from fleet.hosts.link import hang_up, serve, splice
from tests.rig.markets.marketplace import Marketplace

STOCK_TEMPLATE = {"template_uuid": "11111111-stock", "image_path": "quickpod/jupyterlab:cuda12.6", "is_public": True}
_STRANGERS_TEMPLATE = {"template_uuid": "22222222-other", "image_path": "me/cuda-node:1", "is_public": True}


class Gateway:
    """Passes one connection at a time on to a host, and hangs up on the rest."""

    def __init__(self, port):
        self.connections = self.turned_away = 0
        self._port, self._busy = port, threading.Lock()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        serve(self.listener, self._carry)

    def _carry(self, caller):
        if not self._busy.acquire(blocking=False):
            self.turned_away += 1
            return hang_up(caller)
        try:
            self.connections += 1
            return splice(caller, socket.create_connection(("127.0.0.1", self._port)))
        except OSError:
            return hang_up(caller)
        finally:
            self._busy.release()


class QuickPod(Marketplace):
    url_variable, key_variable, key = "QUICKPOD_BASE_URL", "QUICKPOD_API_KEY", "qpk_planted-secret-90be"
    routes = {
        "offers": "GET /rentable",
        "public_templates": "GET /public_templates",
        "templates": "GET /templates",
        "account": "GET /update/(?:api|auth)/me",
        "create": "POST /update(?:/api)?/createpod",
        "list": "GET (?:/update/api/gpu_pods|/mypods)",
        "stop": "GET /update(?:/api)?/stoppod",
        "release": "GET /update(?:/api)?/destroypod",
    }

    def reset(self, machines):
        super().reset(machines)
        self.own_templates, self.gateways, self._keys = [], [], {}

    def close(self):
        super().close()
        for gateway in self.gateways:
            hang_up(gateway.listener)

    def new_id(self):
        return str(uuid.uuid4())

    def is_authorised(self, call, route, arguments):
        given, is_key_route = call.headers.get("Authorization"), call.path.startswith("/update/api/")
        if not self.key.startswith("qpk_"):
            return given == f"Bearer {self.key}" and not is_key_route
        is_key = (given, call.headers.get("X-API-Key")) == (f"ApiKey {self.key}", self.key)
        return is_key and (is_key_route or route in ("offers", "templates", "public_templates"))

    def error(self, message):
        return {"error": message}

    def key_pair(self, rented):
        if rented.id not in self._keys:
            key = Ed25519PrivateKey.generate()
            private = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()
            self._keys[rented.id] = private, key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
            rented.secret = private.splitlines()[4]
        return self._keys[rented.id]

    def offers(self, _):
        hosting = {"reliability": 99.2, "listed_storage_cost": 0.1024, "max_cuda": "13.0\n", "max_duration": 30}
        hosting |= {"inet_down": 0, "online": True, "avail_disk_space": "400", "allow_privileged_access": False}
        return 200, [
            {
                "id": int(machine.id),
                "machines_id": int(machine.part_of or machine.id),
                "hourly_cost": str(machine.usd),
                "gpu_type": machine.model,
                "num_gpus": machine.gpus,
                "gpu_vram": machine.vram_mib,
                "memory": 64,
                "max_disk_size": 500,
                "occupied": False,
                "_machines": hosting,
            }
            | machine.wire
            for machine in self.free()
        ]

    def public_templates(self, _):
        return 200, [_STRANGERS_TEMPLATE, STOCK_TEMPLATE]

    def templates(self, _):
        return 200, [_STRANGERS_TEMPLATE, *self.own_templates]

    def account(self, _):
        return 200, {"credit": self.balance, "api_key": self.key}

    def create(self, call):
        order = call.body
        known = [template["template_uuid"] for template in (STOCK_TEMPLATE, _STRANGERS_TEMPLATE, *self.own_templates)]
        if order.get("template_uuid") not in known or not isinstance(order["disk_size"], str):
            return 400, self.error("bad request")
        if (machine := self.free_machine(order["offers_id"])) is None:
            return 406, {"error": "Database query failed", "message": "offer is busy"}
        if self.balance < (needed := (machine.usd + sum(one.machine.usd for one in self.rentals.values())) / 2):
            return 402, {"error": "insufficient_credit", "current_credit": self.balance, "required_credit": needed}
        ports = re.findall(r"-p \d+:(\d+)", order["docker_options"])
        rented = self.accept(order, machine, order["altname"], max(30, int(order["disk_size"])), ports)
        return 200, {"status": "success", "pod_uuid": rented.id, "public_ipaddress": "127.0.0.1"}

    def pod(self, rented):
        price = rented.machine.usd + rented.disk_gb * 1e-4
        return {
            "id": 7,
            "Names": rented.id,
            "altname": rented.tags,
            "offers_id": int(rented.machine.id),
            "State": {"starting": "", "running": "running", "stopped": "exited"}[rented.state],
            "intended_state": "exited" if rented.state == "stopped" else "running",
            "destroyed": False,
            "hourly_cost": price,
            "pod_cost": price * self.hours(rented),
            "public_ipaddr": "127.0.0.1",
            "open_port_start": rented.port or 40000,
            "port_mappings": " ".join(
                f'{inner} -> <a href="http://127.0.0.1:{outer}">127.0.0.1:{outer}</a> |'
                for inner, outer in ({8675: 40001} | rented.mapped).items()
            ),
            "ssh_private_key": self.key_pair(rented)[0].strip(),
        } | rented.wire

    def list(self, _):
        return 200, [self.pod(rented) for rented in self.listed().values()] or None

    def stop(self, call):
        self.rentals[call.query["pod_uuid"]].state = "stopped"
        return 200, {"message": "stopped", "pod_uuid": call.query["pod_uuid"]}

    def release(self, call):
        if not self.end(id := call.query["pod_uuid"]):
            return 403, self.error("You do not have permission to stop this pod")
        return 200, {"message": "destroyed", "pod_uuid": id}

    def start_host(self, rented, order):
        with self._lock:
            public = self.key_pair(rented)[1]
        sshd = f"AuthorizedKeysFile /etc/ssh/pod-key\nAllowUsers {rented.id}\nDisableForwarding yes"
        host = self.rig.start(self.cards(rented.machine), files={"/etc/ssh/pod-key": public}, sshd=sshd)
        host.run(f"echo '{rented.id}:*:0:0::/root:/bin/bash' >>/etc/passwd; rm /usr/lib/openssh/sftp-server")
        self.gateways.append(gateway := Gateway(host.port))
        return host, gateway.port
