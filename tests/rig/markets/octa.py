"""OctaSpace's current API: micro-dollars, "null" as text, errors told apart by their words, and a slow stop."""

import uuid

from tests.rig.markets.marketplace import Marketplace

_ORDER_FIELDS = {
    *("node_number", "image", "app", "disk_size", "ssh", "envs", "ports", "http_ports"),
    *("entrypoint", "args", "startup_script", "fm"),
}


class Octa(Marketplace):
    url_variable, key_variable, key = "OCTA_API_URL", "OCTA_API_KEY", "octa_ak_planted-secret-5d1c"
    routes = {
        "offers": "GET /services/compute",
        "account": "GET /accounts/balance",
        "create": "POST /services/compute",
        "list": "GET /sessions",
        "info": r"GET /services/([\w-]+)/info",
        "release": r"POST /services/([\w-]+)/stop",
    }
    has_ssh_key = True

    def new_id(self):
        return str(uuid.uuid4())

    def tags_of(self, fleet_id, intent):
        return {"FLEET_ID": fleet_id, "FLEET_INTENT": intent}

    def offer(self, machine):
        card = {"model": machine.model, "mem_total_mb": machine.vram_mib, "core_clock": "null", "mem_clock": 9000}
        card |= {"power_limit": 350, "pcie_link_gen": 4, "pcie_link_width": 16, "tuned": False}
        return {
            "node_number": machine.id,
            "base_price": round(machine.usd * 1e6),
            "storage_price": 100,
            "traffic_price": 100,
            "min_rent_minutes": 0,
            "gpus": [card] * machine.gpus,
            "gpu_vendor": machine.model.split()[0].lower(),
            "cuda_version": "13.0" if machine.is_nvidia else None,
            "arch": "x86_64",
            "memory": 64 * 2**30,
            "disk": 500 * 2**30,
            "free_ports": 0,
            "cpu_cores": 16,
            "net_down_mbps": 500,
            "net_up_mbps": 500,
            "reliability": {"uptime": 99.0},
        } | machine.wire

    def session(self, rented):
        is_ready = rented.state == "running"
        proxy = {"host": "127.0.0.1", "port": rented.port, "user": "root"} if is_ready and self.has_ssh_key else None
        return {
            "uuid": rented.id,
            "service": "compute",
            "status": "ready" if is_ready else "starting",
            "progress": "Service configured" if is_ready else "Prepare node",
            "node_number": rented.machine.id,
            "envs": rented.tags if isinstance(rented.tags, dict) else {},
            "ssh": {"direct": None, "proxy": proxy, "web": f"https://web.example.com/{rented.secret}"},
            "started_at": round(rented.started_at * 1000),
            "charge_amount": round((rented.machine.usd * 1e6 + rented.disk_gb * 100) * self.hours(rented)) * is_ready,
            "base_price": round(rented.machine.usd * 1e6) if is_ready else None,
            "node_hw": None,
            "public_ip": "127.0.0.1",
            "ports": rented.mapped,
            "fm": None,
        } | rented.wire

    def offers(self, _):
        return 200, [self.offer(machine) for machine in self.free()]

    def account(self, _):
        return 200, {"balance": round(self.balance * 1e6), "currency": "USD", "decimals": 6}

    def create(self, call):
        order = call.body
        if unknown := set(order) - _ORDER_FIELDS:
            return 400, self.error(f"unknown field {unknown.pop()}")
        if (machine := self.free_machine(order["node_number"])) is None:
            return 400, self.error("Node not available")
        if self.balance <= 0:
            return 400, self.error("Insufficient balance")
        if len(ports := order.get("ports", [])) > self.offer(machine)["free_ports"]:
            return 400, self.error("Not enough free ports")
        return 201, {"uuid": self.accept(order, machine, order.get("envs"), order.get("disk_size", 1), ports).id}

    def list(self, _):
        others = [{"uuid": str(uuid.UUID(int=1)), "service": "vpn", "status": "ready"}]
        return 200, others + [self.session(rented) for rented in self.listed().values()]

    def info(self, _, id):
        rented = self.listed().get(id)
        return (200, self.session(rented)) if rented else (404, self.error("Session not found"))

    def release(self, _, id):
        self.released.add(id)
        if id not in self.listed():
            return 404, self.error("Session not found")
        self.later(0.05, lambda: self.delete(id))
        return 200, {"uuid": id}
