"""Vast.ai: failures inside HTTP 200, a failed create that leaves an instance, short searches and a paged list."""

import itertools

from tests.rig.markets.marketplace import Marketplace

_MOST_OFFERS, _PAGE, _MOST_ONSTART = 512, 25, 4048
_numbers = itertools.count(30_000_000)


class Vast(Marketplace):
    url_variable, key_variable, key = "VAST_URL", "VAST_API_KEY", "planted0secret0vast0c41f"
    routes = {
        "offers": "POST /api/v0/bundles/",
        "account": "GET /api/v0/users/current",
        "create": r"PUT /api/v0/asks/(\d+)/",
        "list": "GET /api/v1/instances/",
        "info": r"GET /api/v0/instances/(\d+)/",
        "release": r"DELETE /api/v0/instances/(\d+)/",
    }

    def new_id(self):
        return str(next(_numbers))

    def is_authorised(self, call, route, arguments):
        rented = self.rentals.get(arguments[0]) if route == "release" else None
        is_itself = rented and call.headers.get("Authorization") == f"Bearer {rented.secret}"
        return is_itself or super().is_authorised(call, route, arguments)

    def error(self, message, code="server_error"):
        return {"success": False, "error": code, "msg": message}

    def own_variables(self, rented):
        return {"CONTAINER_ID": rented.id, "CONTAINER_API_KEY": rented.secret}

    def start_script(self, order):
        return order["onstart"]

    def offer(self, machine):
        return {
            "id": int(machine.id),
            "machine_id": int(machine.part_of or machine.id),
            "gpu_name": machine.model.removeprefix("NVIDIA ").removeprefix("GeForce "),
            "gpu_arch": machine.model.split()[0].lower(),
            "cpu_arch": "amd64",
            "num_gpus": machine.gpus,
            "gpu_ram": machine.vram_mib,
            "compute_cap": 860,
            "cuda_max_good": 13.0,
            "cpu_ram": 64000,
            "disk_space": 480.5,
            "dph_base": machine.usd,
            "dph_total": machine.usd + 5e-4,
            "storage_cost": 0.072,
            "inet_down": 800.0,
            "inet_down_cost": 0.002,
            "inet_up_cost": 0.002,
            "reliability": 0.99,
            "duration": 30 * 86400.0,
            "geolocation": ", US",
        } | machine.wire

    def offers(self, call):
        least = call.body.get("dph_total", {}).get("gte", 0)
        found = sorted((one for one in self.free() if one.usd + 5e-4 >= least), key=lambda machine: machine.usd)
        return 200, {"offers": [self.offer(one) for one in found[: min(_MOST_OFFERS, call.body.get("limit", 64))]]}

    def account(self, _):
        return 200, {"credit": self.balance, "balance": 0, "api_key": self.key}

    def create(self, call, id):
        order = call.body
        if len(order.get("onstart") or "") > _MOST_ONSTART or order["client_id"] != "me":
            return 400, self.error("invalid arguments", "invalid_args")
        if (machine := self.free_machine(id)) is None:
            return 200, self.error(f"Instance type by id {id} is not available.", "no_such_ask")
        if self.balance <= 0:
            return 400, self.error("Your account lacks credit.", "insufficient_credit")
        ports = [name.rpartition(":")[2] for name in order["env"] if name.startswith("-p ")]
        rented = self.accept(order, machine, order["label"], order["disk"], ports)
        if is_stillborn := machine.wire.get("rentable") is False:
            rented.state = "stopped"
        return 200, {"success": not is_stillborn, "new_contract": int(rented.id), "instance_api_key": rented.secret}

    def instance(self, rented):
        ports = ({22: rented.port} | rented.mapped).items()
        published = {f"{inner}/tcp": [{"HostIp": "0.0.0.0", "HostPort": str(outer)}] for inner, outer in ports}
        return {
            "id": int(rented.id),
            "label": rented.tags,
            "actual_status": {"starting": None, "running": "running", "stopped": "exited"}[rented.state],
            "intended_status": "stopped" if rented.state == "stopped" else "running",
            "status_msg": None,
            "public_ipaddr": "127.0.0.1\n",
            "ports": published if rented.port else None,
            "dph_total": rented.machine.usd + rented.disk_gb * 1e-4,
            "jupyter_token": rented.secret,
        } | rented.wire

    def list(self, call):
        rest = [one for one in self.listed().values() if int(one.id) > int(call.query.get("after_token", 0))]
        page = rest[: min(_PAGE, int(call.query.get("limit", _PAGE)))]
        token = page[-1].id if len(rest) > len(page) else None
        return 200, {"success": True, "instances": [self.instance(one) for one in page], "next_token": token}

    def info(self, _, id):
        return 200, {"instances": self.instance(self.rentals[id]) if id in self.listed() else None}

    def release(self, _, id):
        return (200, {"success": True}) if self.end(id) else (404, self.error("not found", "no_such_instance"))

    def start_host(self, rented, order):
        """Vast.ai runs an sshd of its own in the container, and then the order's script."""
        sshd = "AuthorizedKeysFile .ssh/authorized_keys"
        host = self.rig.start(self.cards(rented.machine), sshd=sshd, variables=self.own_variables(rented))
        host.container.exec_run(["env", "-i", "HOME=/root", "PATH=/usr/sbin:/usr/bin", "bash", "-c", order["onstart"]])
        return host, host.port
