"""What listens to a fleet: Debian's Prometheus, and an inbox for notifications."""

import contextlib
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from tests.rig.hosts import free_port
from tests.rig.tools import debian_program


@contextlib.contextmanager
def prometheus(folder):
    """Runs on the prometheus.yml there, but scrapes each second. Yields a function from a query to its rows."""
    (folder / "quick.yml").write_text((folder / "prometheus.yml").read_text().replace("15s", "1s"))
    address = f"127.0.0.1:{free_port()}"
    options = ["--config.file=quick.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]

    def query(expression):
        try:
            reply = httpx.get(f"http://{address}/api/v1/query", params={"query": expression}, timeout=60)
        except httpx.ConnectError:
            return []
        return [] if reply.status_code == 503 else reply.raise_for_status().json()["data"]["result"]

    with subprocess.Popen([debian_program("prometheus", "prometheus"), *options, "--log.level=warn"], cwd=folder) as it:
        try:
            yield query
        finally:
            it.kill()


class Inbox(ThreadingHTTPServer):
    token = "planted-notify-token-31c9"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Postman)
        self.messages, self.is_open = [], True
        self.url = f"json://127.0.0.1:{self.server_port}/{self.token}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def text(self):
        return "\n".join(self.messages)

    def server_close(self):
        self.shutdown()
        super().server_close()


class _Postman(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if is_open := self.server.is_open:
            self.server.messages.append(body["message"])
        self.send_response(200 if is_open else 500)
        self.end_headers()

    def log_message(self, *_):
        pass
