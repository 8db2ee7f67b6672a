"""The process runtime: each process runs under a supervisord of its own."""

import shlex
from collections.abc import Iterator, Sequence

from fleet import assets
from fleet.hosts.link import CHUNK_BYTES, Link, at
from fleet.hosts.runtime import STOP_SECONDS, Process

LOG = "output.log"
# A process id may have been reused since its file was written, so the command line must name the folder too.
# ps is only for macOS: on Linux it reads every process to find one.
_ALIVE = """
    alive() {
        { read -r pid <"$folder/$1.pid" && kill -0 "$pid"; } 2>/dev/null || return 1
        if [ -d /proc/self ]; then grep -qsF "$folder" "/proc/$pid/cmdline"; return; fi
        ps -ww -o args= -p "$pid" | grep -qF "$folder"
    }
    wait_until_gone() {
        tries=$(($2 * 10))
        while alive "$1"; do [ $((tries -= 1)) -gt 0 ] || return 1; sleep 0.1; done
    }
"""


class SupervisorRuntime:
    owner = None

    def __init__(self, link: Link) -> None:
        self._link = link

    def start(self, process: Process, environment: str) -> None:
        variables = {**process.variables, "CUDA_VISIBLE_DEVICES": process.gpu or ""}
        python = f"{environment}/bin/python"
        lines = [
            f"root={self._link.root}",
            *(f"export {name}={at(path)}" for name, path in process.reads.items()),
            *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
            "echo $$ >main.pid",
            f"exec {shlex.join([python, *process.arguments])} {at(process.folder)}\n",
        ]
        self._link.write(f"{process.folder}/run.sh", "\n".join(lines).encode())
        self._link.write(f"{process.folder}/supervisord.conf", assets.node_files()["supervisord.conf"])
        self._run(
            process.folder,
            f"""
            cd "$folder"; chmod 700 .
            {shlex.quote(python)} -I -m supervisor.supervisord -c "$folder/supervisord.conf" </dev/null >&2
            tries=100
            until alive supervisord; do
                [ $((tries -= 1)) -gt 0 ] || {{ tail -n 3 supervisord.log >&2; exit 1; }}
                sleep 0.1
            done
            """,
        )

    def is_running(self, folder: str) -> bool:
        return bool(self._run(folder, "if alive supervisord; then echo yes; fi"))

    def stop(self, folder: str) -> None:
        self._run(
            folder,
            f"""
            for name in supervisord main; do  # a suspended process cannot save and end
                if alive $name; then kill -CONT "$pid" || :; fi
            done
            for name in supervisord main; do
                alive $name || continue
                kill "$pid" || :
                wait_until_gone $name {STOP_SECONDS + 10} && continue
                kill -9 "$pid" || :
                wait_until_gone $name 10 || {{ echo "process $pid cannot be stopped; reboot the host" >&2; exit 1; }}
            done
            """,
        )

    def logs(self, folder: str, lines: int, follow: bool) -> Iterator[bytes]:
        return self.logs_of_all([folder], lines, follow)

    def logs_of_all(self, folders: Sequence[str], lines: int, follow: bool) -> Iterator[bytes]:
        """With several folders, tail puts a line `==> PATH <==` wherever it changes from one to another."""
        paths = " ".join(at(f"{folder}/{LOG}") for folder in folders)
        script = f"tail -n {lines} {paths} 2>/dev/null || :"
        if follow:  # tail would outlive the connection, so it is ended when the input closes
            script = f"tail -n {lines} -F {paths} 2>/dev/null & cat >/dev/null; kill $!"
        with self._link.open(script, silence=None if follow else 30) as command:
            yield from iter(lambda: command.read(CHUNK_BYTES), b"")
            command.finish()

    def _run(self, folder: str, script: str) -> str:
        return self._link.run(f"folder={at(folder)}\n{_ALIVE}{script}", seconds=3 * STOP_SECONDS)
