"""RunPod's GraphQL API: types in place of machines, errors inside HTTP 200, and pods that say RUNNING from the start.

Like the service, it answers only with the fields that a query names.
"""

import base64
import re
import secrets
import shlex

from tests.rig.markets.marketplace import Marketplace

_ORDER_FIELDS = {
    *("name", "imageName", "cloudType", "gpuTypeId", "gpuCount", "minMemoryInGb", "minVcpuCount", "minCudaVersion"),
    *("minDownload", "containerDiskInGb", "volumeInGb", "ports", "supportPublicIp", "dockerArgs", "env", "startSsh"),
}
_STOCK = re.compile(r"(\w+): lowestPrice\(input: \{gpuCount: (\d+), secureCloud: (true|false)\}\)")
_NO_CAPACITY = "There are no longer any instances available with the requested specifications."


def _selected(value, words):
    if isinstance(value, list):
        return [_selected(item, words) for item in value]
    is_object = isinstance(value, dict)
    return {name: _selected(item, words) for name, item in value.items() if name in words} if is_object else value


class RunPod(Marketplace):
    """Every machine is in the community cloud, and a type costs what its cheapest machine does for a card."""

    url_variable, key_variable, key = "RUNPOD_API_BASE_URL", "RUNPOD_API_KEY", "rpa_planted-secret-e27a"
    routes = {
        "offers": "gpuTypes",
        "account": "clientBalance",
        "create": "podFindAndDeployOnDemand",
        "list": "pods",
        "info": "pod",
        "release": "podTerminate",
    }

    def new_id(self):
        return secrets.token_hex(7)

    def route(self, call):
        words = re.findall(r"\w+", call.body["query"]) if (call.method, call.path) == ("POST", "/graphql") else []
        return next((name for name, word in self.routes.items() if word in words), None), ()

    def is_authorised(self, call, route, arguments):
        rented = self.rentals.get(call.body["variables"]["id"]) if route == "release" else None
        is_itself = rented and call.headers.get("Authorization") == f"Bearer {rented.secret}"
        return is_itself or super().is_authorised(call, route, arguments)

    def error(self, message):
        return {"errors": [{"message": message}], "data": None}

    def own_variables(self, rented):
        return {"RUNPOD_POD_ID": rented.id, "RUNPOD_API_KEY": rented.secret}

    def start_script(self, order):
        return base64.b64decode(shlex.split(order["dockerArgs"])[2].split()[1]).decode()

    def _data(self, call, **data):
        return 200, {"data": _selected(data, set(re.findall(r"\w+", call.body["query"])))}

    def _card_price(self, model):
        return min((one.usd / one.gpus for one in self.machines if one.model == model), default=1.0)

    def offers(self, call):
        types, free = {}, self.free()
        for machine in {machine.model: machine for machine in self.machines}.values():
            types[machine.model] = {
                "id": machine.model,
                "manufacturer": machine.model.split()[0].title(),
                "memoryInGb": machine.vram_mib // 1024,
                "securePrice": 0,
                "communityPrice": self._card_price(machine.model),
            } | machine.wire
            for alias, count, is_secure in _STOCK.findall(call.body["query"]):
                stock = sum((one.model, one.gpus, "false") == (machine.model, int(count), is_secure) for one in free)
                status = None if not stock else "Low" if stock < 4 else "Medium" if stock < 16 else "High"
                types[machine.model][alias] = {"stockStatus": status, "minMemory": 30 * int(count) if stock else None}
        return self._data(call, gpuTypes=[*types.values(), {"id": "unknown", "memoryInGb": 0}])

    def account(self, call):
        return self._data(call, myself={"clientBalance": self.balance})

    def create(self, call):
        order = call.body["variables"]["input"]
        if unknown := set(order) - _ORDER_FIELDS:
            return 400, self.error(f'Field "{unknown.pop()}" is not defined by type "PodFindAndDeployOnDemandInput".')
        wanted = (order["gpuTypeId"], order["gpuCount"], order["cloudType"])
        machine = next((one for one in self.free() if (one.model, one.gpus, "COMMUNITY") == wanted), None)
        if machine is None:
            return 200, self.error(_NO_CAPACITY)
        if self.balance <= 0:
            return 200, self.error("Your account balance is too low to rent a pod.")
        self.machines = [*(one for one in self.machines if one is not machine), machine]  # the next lands elsewhere
        ports = re.findall(r"(\d+)/tcp", order["ports"])
        rented = self.accept(order, machine, order["name"], order["containerDiskInGb"], ports)
        return self._data(call, podFindAndDeployOnDemand=self.pod(rented))

    def pod(self, rented):
        ports = [
            {"ip": "100.65.0.2", "isIpPublic": False, "privatePort": 19123, "publicPort": 60000},
            *(
                {"ip": "127.0.0.1", "isIpPublic": True, "privatePort": inner, "publicPort": outer}
                for inner, outer in ({22: rented.port} | rented.mapped).items()
            ),
        ]
        return {
            "id": rented.id,
            "name": rented.tags,
            "desiredStatus": "EXITED" if rented.state == "stopped" else "RUNNING",
            "costPerHr": self._card_price(rented.machine.model) * rented.machine.gpus,
            "containerDiskInGb": rented.disk_gb,
            "env": [f"RUNPOD_API_KEY={rented.secret}"],
            "runtime": {"ports": ports} if rented.state == "running" else None,
        } | rented.wire

    def list(self, call):
        return self._data(call, myself={"pods": [self.pod(rented) for rented in self.listed().values()]})

    def info(self, call):
        rented = self.listed().get(call.body["variables"]["id"])
        return self._data(call, pod=rented and self.pod(rented))

    def release(self, call):
        is_known = self.end(call.body["variables"]["id"])
        return self._data(call, podTerminate=None) if is_known else (200, self.error("pod not found to terminate"))

    def start_host(self, rented, order):
        """The container runs the order's command, on an image that has lost its sshd."""
        command = ["sh", "-c", 'dpkg --remove openssh-server && exec "$@"', "sh", *shlex.split(order["dockerArgs"])]
        options = {"sshd": "AuthorizedKeysFile .ssh/authorized_keys", "variables": self.own_variables(rented)}
        host = self.rig.start(self.cards(rented.machine), command=command, bare=True, **options)
        return host, host.port
