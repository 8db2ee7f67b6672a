"""From what a user types after --task to the name of a task."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from fleet.errors import unknown
from fleet_node.contract.catalogue import TABLES, TASKS, TaskName

_TYPED = [kind for kind, entry in TASKS.items() if not entry.usage]
_SERVED = {"openenv": "openenv", "2048": "served-2048", "served-2048": "served-2048"}
_HUB_SET = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?", re.ASCII)
_LONGEST = 4000


def _is_file(word: str) -> bool:
    return word.lower().endswith((*TABLES, ".py"))


def _source(word: str) -> str:
    if _is_file(word):
        if "|" in (path := str(Path(word).expanduser().resolve())):
            raise ValueError(f"{path} has a | in its path; rename it")
        return path
    if not _HUB_SET.fullmatch(word):
        raise ValueError(f"{word!r} is neither a data set such as openai/gsm8k:main nor a {', '.join(TABLES)} file")
    return word


def _address(word: str) -> str:
    url = urlsplit(word if "://" in word else f"http://{word}")
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or re.search(r"[\s?#]", word):
        raise ValueError("expected a server's address, as in openenv:http://example.org:8000")
    if "@" in word:
        raise ValueError("every host is told the address, so it cannot hold a password")
    return url.geturl().rstrip("/")


def read(text: str) -> TaskName:
    """Raises ValueError. It takes its own result as well."""
    if len(text) > _LONGEST:
        raise ValueError(f"longer than the limit of {_LONGEST} characters")
    first, _, rest = (part.strip() for part in text.partition(":"))
    kind = first.lower().replace("_", "-")
    if kind in _SERVED and (rest or kind != "2048"):
        return TaskName(_SERVED[kind], _address(rest))
    if kind not in TASKS or (kind not in _TYPED and not rest):
        if not _is_file(text):
            raise ValueError(f"{unknown(kind, _TYPED)}; `fleet task list` shows the others, such as a .csv or .py file")
        return TaskName("script" if text.lower().endswith(".py") else "questions", _source(text.strip()))
    if rest and TASKS[kind].source != "listed":
        raise ValueError(f"{kind} makes its own problems, so it takes no data")
    is_read = "|" in rest or kind not in _TYPED or (rest.startswith("/") and not re.search(r"\.\w+\s*,", rest))
    words = rest.split("|" if is_read else ",")  # a folder's name may hold a comma
    return TaskName(kind, "|".join(_source(word.strip()) for word in words if word.strip()))


def is_on_loopback(task: str | None) -> bool:
    if not task or not (name := TaskName.parse(task)).is_served:
        return False
    return bool(re.fullmatch(r"localhost|127\.[\d.]+|::1|0\.0\.0\.0", urlsplit(name.source).hostname or ""))
