"""What fleet asks of an engine where a real one here cannot show it: there is no GPU, and no registry to log in to."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fleet.errors import HostError
from fleet.hosts import engine
from fleet.hosts.containers import ContainerRuntime
from fleet.hosts.local import LocalLink
from fleet.hosts.runtime import Process
from fleet.model import Software
from tests import builders

PASSWORD = "planted-registry-password"


class Recorder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        self.server.requests.append((self.path, self.headers, body))
        reply = b'{"Id": "1", "message": "", "error": "no space left on device"}'
        self.send_response(404 if self.command == "GET" else 200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(reply), reply))

    do_GET = do_POST


@pytest.fixture
def recording(tmp_path, monkeypatch):
    login = {"auth": base64.b64encode(f"me:{PASSWORD}".encode()).decode()}
    config = {
        "auths": {"registry.example": login},
        "proxies": {"default": {"httpProxy": f"http://me:{PASSWORD}@proxy"}},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        with engine._WithoutCredentials(f"tcp://127.0.0.1:{server.server_port}", version="1.41") as client:
            yield client, server.requests
        server.shutdown()


def test_a_container_gets_its_own_card_and_none_of_the_users_proxy_settings(recording, tmp_path):
    client, requests = recording
    runtime = ContainerRuntime(LocalLink(tmp_path), client, builders.facts(uid=1000, gid=1000))
    runtime.start(Process("fleets/f/node-1.1", (), {}, {}, gpu="GPU-7"), "image")

    body = requests[0][2]
    [request] = json.loads(body)["HostConfig"]["DeviceRequests"]
    assert (request["DeviceIDs"], request["Capabilities"]) == (["GPU-7"], [["gpu"]])
    assert PASSWORD.encode() not in body


def test_a_build_or_a_pull_reports_its_error_and_sends_no_registry_password(recording):
    client, requests = recording
    with pytest.raises(HostError, match="no space left"):
        engine.build_image(client, Software(runtime="docker", build="cu13", base_image="registry.example/base"), print)
    with pytest.raises(HostError, match="no space left"):
        engine.pull_image(client, "registry.example/node", print)

    for path, headers, _ in requests:
        sent = [base64.urlsafe_b64decode(value) for name, value in headers.items() if name.startswith("X-Registry")]
        assert PASSWORD not in path + str(sent)
