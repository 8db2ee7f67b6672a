"""A stand-in for a JSON-RPC endpoint with a SwarmCoordinator. eth-abi reads its calls and writes its answers."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import eth_abi

ADDRESS = "0x" + "12" * 20


class Coordinator(ThreadingHTTPServer):
    def __init__(self, records):
        """By peer id: its rewards, wins and votes."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.records, self.methods, self.canned = records, set(), None
        self.url = f"http://127.0.0.1:{self.server_port}/v2/planted-key"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, call):
        selector, data = call["data"][2:10], bytes.fromhex(call["data"][10:])
        if call["to"] != ADDRESS:
            return b""
        if selector == "80c3d97f":
            return eth_abi.encode(["int256[]"], [[self.records[id][0] for id in eth_abi.decode(["string[]"], data)[0]]])
        column = {"099c4002": 1, "dfb3c7df": 2}[selector]
        return eth_abi.encode(["uint256"], [self.records[eth_abi.decode(["string"], data)[0]][column]])


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.methods.add(request["method"])
        reply = {"jsonrpc": "2.0", "id": request["id"], "result": "0x" + self.server.answer(request["params"][0]).hex()}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.canned or json.dumps(reply).encode())

    def log_message(self, *_):
        pass
