"""A Hugging Face Hub with one gated model: anyone may list it, and only one token may download it, or push."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

COMMIT = "c0ffee" * 6 + "c0de"


class Hub(ThreadingHTTPServer):
    name, token = "someone/gated", "hf_planted-secret-31cd"

    def __init__(self, folder, is_gated=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.is_gated = is_gated
        self.files = {path.name: path.read_bytes() for path in folder.iterdir()} | {"training_args.bin": b"a pickle"}
        self.private, self.pushed, self.commits, self.is_down = {}, {}, [], False
        """By repository, the first two."""
        self.url = f"http://127.0.0.1:{self.server_port}"
        # Over plain HTTP, httpcore2 overflows on the huge timeout that some mirrors ask for.
        self.environment = {"HF_ENDPOINT": self.url, "HF_HUB_ETAG_TIMEOUT": "60"}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def _etag(data):
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        if (name := "/".join(path.split("/")[3:5])) in hub.private:
            tree = [{"type": "file", "path": n, "size": len(d), "oid": _etag(d)} for n, d in hub.pushed[name].items()]
            info = {"id": name, "sha": COMMIT, "private": hub.private[name]}
            return self._reply(200, json.dumps(tree if "/tree/" in path else info).encode())
        if path.startswith(f"/api/models/{hub.name}/tree/"):
            tree = [{"type": "file", "path": name, "size": len(d), "oid": _etag(d)} for name, d in hub.files.items()]
            return self._reply(200, json.dumps(tree).encode())
        if path.startswith(f"/api/models/{hub.name}"):
            siblings = [{"rfilename": name} for name in hub.files]
            info = {
                "id": hub.name,
                "sha": COMMIT,
                "gated": hub.is_gated and "manual",
                "private": False,
                "siblings": siblings,
            }
            return self._reply(200, json.dumps(info).encode())
        if (data := hub.files.get(path.removeprefix(f"/{hub.name}/resolve/{COMMIT}/"))) is None:
            return self._reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        if hub.is_gated and self.headers.get("Authorization") != f"Bearer {hub.token}":
            return self._reply(401, b"", {"X-Error-Code": "GatedRepo"})
        return self._reply(200, data, {"ETag": f'"{_etag(data)}"', "X-Repo-Commit": COMMIT})

    do_HEAD = do_GET

    def do_POST(self):
        hub, path = self.server, urlsplit(self.path).path
        lines = [json.loads(line) for line in self.rfile.read(int(self.headers["Content-Length"])).splitlines()]
        body, name, reply = lines[0], "/".join(path.split("/")[3:5]), {}
        if hub.is_down:
            return self._reply(400, b'{"error": "down for repairs"}')
        if self.headers.get("Authorization") != f"Bearer {hub.token}":
            return self._reply(401, b"")
        if path == "/api/repos/create":
            name = f"{body.get('organization') or 'someone'}/{body['name']}"
            hub.private.setdefault(name, bool(body.get("private") or body.get("visibility") == "private"))
            hub.pushed.setdefault(name, {})
            reply = {"url": f"{hub.url}/{name}"}
        elif path.endswith("/settings"):
            hub.private[name] = bool(body.get("private") or body.get("visibility") == "private")
        elif "/preupload/" in path:
            reply = {
                "files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in body["files"]]
            }
        elif "/commit/" in path:
            added = {n["value"]["path"]: base64.b64decode(n["value"]["content"]) for n in lines if n["key"] == "file"}
            deleted = {line["value"]["path"] for line in lines if line["key"] == "deletedFile"}
            hub.pushed[name] = {file: data for file, data in (hub.pushed[name] | added).items() if file not in deleted}
            hub.commits.append(sorted(added))
            reply = {"commitUrl": f"{hub.url}/{name}/commit/{COMMIT}", "commitOid": COMMIT}
        return self._reply(200, json.dumps(reply).encode())

    do_PUT = do_POST

    def _reply(self, status, data, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def log_message(self, *_):
        pass
