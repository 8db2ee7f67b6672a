"""Hundreds of hosts in one test host: each is an account of its own on a real sshd.

Two cores cannot train on them all, so their nodes are stand-ins that do nothing but write a node's status.
"""

import asyncio
import contextlib
import multiprocessing

from fleet import assets
from tests.builders import status
from tests.rig.hosts import ON_DISK, free_port

_ENVIRONMENT = f"/opt/fleet/envs/{assets.environment_name('cu13')}"
# In place of `python -m supervisor.supervisord`, in the node's folder.
_PYTHON = """#!/bin/sh
setsid sh -c 'trap "kill \\$!; exit" TERM; sleep infinity & wait' "$PWD" </dev/null >/dev/null 2>&1 &
echo $! >supervisord.pid
seq 1000 >output.log
"""
_NODES = """
import glob, json, os, random, time
status, began = json.load(open("/status.json")), time.time()
while True:
    for pid_file in glob.glob("/home/*/.fleet/fleets/*/*/supervisord.pid"):
        folder, now = os.path.dirname(pid_file), time.time()
        step = 1 + int(now - began)
        status.update(generation=int(folder.rpartition(".")[2]), written_at=now, loaded_at=began, last_step_at=now)
        status["progress"].update(step=step, updates=step, last_update_step=step, reward=random.random(), accuracy=0.5)
        try:
            with open(f"{folder}/status.new", "w") as file:
                json.dump(status, file)
            os.replace(file.name, f"{folder}/status.json")
        except OSError:
            pass
    time.sleep(2)
"""


def start_crowd(rig, count):
    """Its accounts are h1, h2 and so on."""
    files = {
        f"{_ENVIRONMENT}/bin/python": _PYTHON,
        f"{_ENVIRONMENT}/installed/cu13": "",
        "/nodes.py": _NODES,
        "/status.json": status(swarm_port=9, peers=1).model_dump_json(),
    }
    host = rig.start(files=files, sshd="MaxStartups 1000", cold=True, volumes=ON_DISK * (count > 9))
    host.run(f"""
        for n in $(seq {count}); do
            echo "h$n:*:$((2000 + n)):100::/home/h$n:/bin/sh" >>/etc/passwd
            install -d -o $((2000 + n)) /home/h$n
        done
        setsid -f python3 /nodes.py >/dev/null 2>&1
    """)
    return host


async def _carry(reader, writer, seconds):
    loop = asyncio.get_running_loop()
    with contextlib.suppress(OSError):
        while data := await reader.read(65536):
            loop.call_later(seconds, writer.write, data)
    await asyncio.sleep(seconds + 0.01)
    writer.close()


async def _delay(port, address, seconds):
    async def connect(reader, writer):
        await asyncio.sleep(seconds)
        their_reader, their_writer = await asyncio.open_connection(address, 22)
        ways = _carry(reader, their_writer, seconds / 2), _carry(their_reader, writer, seconds / 2)
        await asyncio.gather(*ways)

    await (await asyncio.start_server(connect, "127.0.0.1", port, backlog=1024)).serve_forever()


def _run_delay(*arguments):
    asyncio.run(_delay(*arguments))


def delayed(host, seconds):
    """A loopback port that leads to the host's sshd with this round trip, for as long as this process lasts."""
    arguments = (port := free_port(), host.inner_address, seconds)
    multiprocessing.get_context("fork").Process(target=_run_delay, args=arguments, daemon=True).start()
    return port
