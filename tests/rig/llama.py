"""llama.cpp's own server, on a GGUF."""

import contextlib
import subprocess

import httpx

from fleet.ops.results.workbench import Workbench
from fleet.store.fleets import Store
from tests.rig.hosts import free_port
from tests.rig.tools import until


@contextlib.contextmanager
def llama_server(gguf):
    """Yields a function that posts to one of its routes."""
    program, port = Workbench(Store("default"), print).llama_program("llama-server"), str(free_port())
    options = ["--host", "127.0.0.1", "--port", port, "-c", "1024", "-t", "1", "-np", "1", "--no-warmup", "-fa", "off"]
    with (
        subprocess.Popen([program, "-m", gguf, *options]) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=240) as client,
    ):

        def is_ready():
            assert server.poll() is None
            with contextlib.suppress(httpx.HTTPError):
                return client.get("/health").is_success

        try:
            until(is_ready, "llama.cpp has loaded the model")
            yield lambda route, **body: client.post(route, json=body).raise_for_status().json()
        finally:
            server.kill()
