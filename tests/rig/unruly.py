"""A program with the habits of RL-Swarm's launcher. A file named `hang` or `crash` in its folder makes it do so."""

import hashlib
import http.server
import itertools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

LOGIN = [Path("login/userData.json"), Path("login/userApiKey.json")]


class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        LOGIN[0].parent.mkdir(exist_ok=True)
        for path in LOGIN:
            path.write_text(f"{path.name} of {self.path[1:]}")
        self.send_response(200)
        self.end_headers()


def asked(question):
    return input(f"\x1b[32m>> {question}\x1b[0m ")


def work():
    if not sys.stdin.isatty():
        sys.exit("no terminal")
    answers = [asked("Push to the hub? [y/N]"), asked("Model name, or Enter for the default:"), asked("Your token:")]
    if answers != ["n", "", os.environ["EXPECTED"]]:
        sys.exit("wrong answers")
    subprocess.Popen(["env", "-i", "sh", "-c", "trap '' HUP; sleep 7777 &"], start_new_session=True)
    if Path("stale.sock").exists():
        sys.exit("a stale socket is in the way")
    Path("stale.sock").touch()
    Path(f"try-{time.time_ns()}").touch()
    if len(list(Path().glob("try-*"))) <= 2:
        print("Daemon failed to start in 15.0 seconds")
        time.sleep(1000)
    if not all(path.exists() for path in LOGIN):
        with http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Page) as server:
            print("Waiting for a login")
            server.handle_request()
    print(f"Running as {hashlib.sha256(Path('swarm.pem').read_bytes()).hexdigest()} with {LOGIN[1].read_text()}")
    for number in itertools.count(1):
        print(f"Starting round: {number}/1000000, reward {-number / 4}")
        time.sleep(0.5)
        for name, seconds in [("hang", 1000), ("crash", 0)]:
            if Path(name).exists():
                Path(name).unlink()
                return time.sleep(seconds)
    return None


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        work()
    finally:
        for path in LOGIN:
            path.unlink(missing_ok=True)
        print(f"Shutting down: {sys.exception() or 'done'}", flush=True)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.killpg(0, signal.SIGTERM)
        os._exit(0)
