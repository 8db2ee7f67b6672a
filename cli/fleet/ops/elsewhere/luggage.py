"""The files that a command line names: those that go to the other machine, and those that come back."""

import contextlib
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from fleet import assets, config, task_names
from fleet.errors import BadInput, HostError
from fleet.hosts.link import CHUNK_BYTES, Link, at
from fleet.ops import bundles, files, models
from fleet.settings import Settings

_READ = {
    "up": ("--ssh-key", "--model", "--task", "--inventory", "--playbook"),
    "offers": ("--model", "--task"),
    "login": ("--ssh-key",),
    "doctor": ("--ssh-key",),
}
_WRITTEN = {"report": "--out", "identity export": "--out", "dashboard": "--export", "export": "--out"}
_MAX_FILE_BYTES = 256 * 2**20


class Luggage:
    """`words` is the command line as the other machine is to see it."""

    def __init__(self, words: Sequence[str], link: Link, root: str, work: str) -> None:
        self.words, self._link, self._root, self._work = list(words), link, root, work
        self._command = " ".join(words[: 2 if words[0] == "identity" else 1])
        self.beside: dict[str, Path | bytes] = {}
        """For the command's own folder, which lasts only as long as it runs."""
        self.outbox = f"{root}/{work}/out"
        self.home: Path | None = None
        """The folder here that stands for the outbox, if the command writes files."""

    def pack(self, say: Callable[[str], None]) -> None:
        in_file = config.from_file() if self._command in ("up", "image") else {}
        if in_file:
            self.beside[config.FLEET_YAML.name] = config.FLEET_YAML
        if self._command == "up" and "workload.files" in in_file:
            self._pack_workload(config.apply(in_file | config.from_flags({"run": "-"}), Settings()))
        for flag in _READ.get(self._command, ()):
            option = in_file.get(flag.removeprefix("--").replace("-", "_"))
            if (name := self._value(flag) or (option and option.words[0])) and (sent := self._carried(flag, name, say)):
                self._set(flag, sent)
        if self._command == "task" and self.words[1:2] == ["score"]:
            for index, word in enumerate(self.words[2:], start=2):
                if self.words[index - 1] != "--name" and not word.startswith("-"):
                    self.words[index] = self._carried("--task", word, say) or word
        if self._command == "identity import":
            for index, word in enumerate(self.words[2:], start=2):
                if self.words[index - 1] != "--name" and Path(word).is_file():
                    self.beside[Path(word).name] = _read(Path(word))
                    self.words[index] = f"./{Path(word).name}"
        if (flag := _WRITTEN.get(self._command, "")) and ((name := self._value(flag)) or flag == "--out"):
            target = Path(name or ("fleet-export" if self._command == "export" else ".")).expanduser()
            is_folder = self._command in ("dashboard", "export") or target.is_dir()
            self.home, self.beside["out/.keep"] = target if is_folder else target.parent, b""
            self._set(flag, self.outbox if is_folder else f"{self.outbox}/{target.name}")

    def _pack_workload(self, settings: Settings) -> None:
        assert settings.workload
        for path in bundles.uploads(settings.workload).values():
            if ".." in path.parts or not path.is_relative_to(Path.cwd()):
                raise BadInput(f"with --on, the workload's files must be in this folder, and {path} is not")
            self.beside[path.relative_to(Path.cwd()).as_posix()] = path

    def _value(self, flag: str) -> str | None:
        values = [following for word, following in zip(self.words, self.words[1:], strict=False) if word == flag]
        values += [word.removeprefix(f"{flag}=") for word in self.words if word.startswith(f"{flag}=")]
        return values[-1] if values else None

    def _set(self, flag: str, value: str) -> None:
        self.words += [flag, value]  # the last one wins

    def _carried(self, flag: str, name: str, say: Callable[[str], None]) -> str | None:
        if flag != "--task" or Path(name).expanduser().is_file():
            return self._send(flag, name, say)
        with contextlib.suppress(ValueError):  # the command says what is wrong
            if (task := task_names.read(name)).files:
                return f"{task.kind}:" + "|".join(self._send(flag, one, say) or one for one in task.sources)
        return None

    def _send(self, flag: str, name: str, say: Callable[[str], None]) -> str | None:
        """It is kept there, under a digest, because the fleet stores its path. What is not here is left as named."""
        path, contents = Path(name).expanduser(), dict[str, Path | bytes]()
        if flag == "--model" and path.is_dir():
            weights = models.resolve(str(path := path.resolve())).weights
            folder = f"sent/{weights.revision}-{assets.digest(path.name)}"
            contents |= {f"{path.name}/{name}": file for name, file in models.files_to_upload(weights).items()}
        elif flag != "--model" and path.is_file():
            contents |= {file.name: _read(file) for file in (path, Path(f"{path}.pub")) if file.is_file()}
            folder = f"sent/{assets.digest(path.name, _read(path))}"
        else:
            return None
        if not self._link.has(folder):
            say(f"sending {name}")
            self._link.put(folder, contents)
        self._link.run(f"chmod -R go= {at(folder)}")
        return f"{self._root}/{folder}/{path.name}"

    def bring_back(self) -> None:
        assert self.home
        if self._command == "export":
            with files.export_folder(self.home, []) as draft:
                self._unpack(draft)
            return
        with tempfile.TemporaryDirectory() as folder:
            found = {self.home / path.relative_to(folder): _read(path) for path in self._unpack(Path(folder))}
        files.write_all(found, is_private=self._command == "identity export", may_replace=self._command == "report")

    def _unpack(self, folder: Path) -> list[Path]:
        paths = []
        with self._link.open(f"cd {at(self._work)}/out; rm -f .keep .fleet-*; tar -cf - .") as command:
            with tarfile.open(fileobj=command, mode="r|", bufsize=CHUNK_BYTES) as archive:
                for entry in archive:
                    if entry.name.startswith("/") or ".." in Path(entry.name).parts:
                        raise HostError(f"it sent back a file that fleet does not take: {entry.name}")
                    if entry.isfile() and (source := archive.extractfile(entry)):
                        paths.append(path := folder / entry.name)
                        path.parent.mkdir(parents=True, exist_ok=True)
                        with path.open("wb") as file:
                            shutil.copyfileobj(source, file)
            command.finish()
        return paths


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise BadInput(f"{path} is larger than the limit of 256 MiB")
        return path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
