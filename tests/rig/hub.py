"""A Hugging Face Hub with one gated model: anyone may list it, and only one token may download it."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

COMMIT = "c0ffee" * 6 + "c0de"


class Hub(ThreadingHTTPServer):
    name, token = "someone/gated", "hf_planted-secret-31cd"

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = {path.name: path.read_bytes() for path in folder.iterdir()} | {"training_args.bin": b"a pickle"}
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def _etag(data):
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        if path.startswith(f"/api/models/{hub.name}/tree/"):
            tree = [{"type": "file", "path": name, "size": len(d), "oid": _etag(d)} for name, d in hub.files.items()]
            return self._reply(200, json.dumps(tree).encode())
        if path.startswith(f"/api/models/{hub.name}"):
            siblings = [{"rfilename": name} for name in hub.files]
            info = {"id": hub.name, "sha": COMMIT, "gated": "manual", "private": False, "siblings": siblings}
            return self._reply(200, json.dumps(info).encode())
        if (data := hub.files.get(path.removeprefix(f"/{hub.name}/resolve/{COMMIT}/"))) is None:
            return self._reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        if self.headers.get("Authorization") != f"Bearer {hub.token}":
            return self._reply(401, b"", {"X-Error-Code": "GatedRepo"})
        return self._reply(200, data, {"ETag": f'"{_etag(data)}"', "X-Repo-Commit": COMMIT})

    do_HEAD = do_GET

    def _reply(self, status, data, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)

    def log_message(self, *_):
        pass
