"""The HTTP side of a simulator, and the ways in which a call can go wrong.

A fault is a status and a message, which refuse the call; a function, which runs between the call's effect and its
reply; or one of the words in `SPOILS`.
"""

import contextlib
import json
import select
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

SPOILS = {
    "lose": "the call never arrives",
    "late": "the connection drops, and the call takes effect a minute later",
    "hang-up": "the call takes effect, and the connection drops",
    "delay": "the call takes effect, and the caller gives up waiting",
    "garble": "the call takes effect, and the reply is cut short",
    "empty": "the call takes effect, and the reply has no body",
    "nonsense": "the call takes effect, and the reply is other JSON",
    "gateway": "the call takes effect, and a proxy answers with an error page",
}
_SPOILT = {"empty": (200, b""), "nonsense": (200, b"{}"), "gateway": (502, b"<html>Bad gateway</html>")}


@dataclass
class Call:
    method: str
    path: str
    query: dict
    body: object
    headers: object


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):  # the test has killed the caller
            super().handle()

    def do_GET(self):
        simulator, address = self.server.simulator, urlsplit(self.path)
        length = int(self.headers.get("Content-Length") or 0)
        if len(body := self.rfile.read(length)) < length:
            return self._hang_up()
        query = dict(parse_qsl(address.query))
        call = Call(self.command, address.path, query, json.loads(body or "null"), self.headers)
        fault, act = simulator.take(call)
        if isinstance(fault, tuple):
            return self._reply(fault[0], json.dumps(simulator.error(fault[1])).encode())
        if fault == "late":
            simulator.later(60, act)
        if fault in ("lose", "late"):
            return self._hang_up()
        status, reply = act()
        if callable(fault):
            fault()
        if fault == "delay":
            select.select([self.connection], [], [], 60)
        if fault in ("hang-up", "delay"):
            return self._hang_up()
        return self._reply(*_SPOILT.get(fault, (status, reply[:-1] if fault == "garble" else reply)))

    do_POST = do_PUT = do_DELETE = do_GET

    def _hang_up(self):
        self.close_connection = True

    def _reply(self, status, data):
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        if status == 429:
            self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def serve(simulator):
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.simulator, server.block_on_close = simulator, False
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    return server
