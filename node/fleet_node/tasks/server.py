"""An OpenEnv server, through OpenEnv's own client. Whatever goes wrong with it is a BadTask."""

import contextlib
import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fleet_node.tasks.task import BadTask

_MOST_MEGABYTES = 1
_BUSY_SECONDS = 300


@dataclass(frozen=True)
class Step:
    observation: dict[str, Any]
    reward: float
    done: bool


class Rejected(BadTask):
    """The server found fault with an action."""


class Session:
    def __init__(self, url: str) -> None:
        self._url = url
        self._client: Any = None

    def reset(self, seed: int) -> Step:
        """A server takes one client at a time unless it is set up for more, so a busy one is waited for."""
        from openenv.core.generic_client import GenericEnvClient  # it takes seconds to load

        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            self._client = self._client or GenericEnvClient(self._url, max_message_size_mb=_MOST_MEGABYTES).sync()
            try:
                return self._call(lambda: self._client.reset(seed=seed))
            except Rejected as error:
                self.close()
                if "CAPACITY" not in str(error) or time.monotonic() > deadline:
                    raise BadTask(str(error)) from error
            time.sleep(random.uniform(0.02, 0.2))

    def step(self, action: dict[str, Any]) -> Step:
        return self._call(lambda: self._client.step(action))

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._client = None

    def _call(self, call: Callable[[], Any]) -> Step:
        try:
            result = call()
            step = Step(dict(result.observation), float(result.reward or 0), bool(result.done))
        except Exception as error:  # the client passes on whatever its socket library raises
            kind = Rejected if str(error).startswith("Server error") else BadTask
            raise kind(f"the OpenEnv server at {self._url} failed: {str(error)[:300] or repr(error)}") from error
        if not math.isfinite(step.reward):
            raise BadTask(f"the OpenEnv server at {self._url} gave a reward of {step.reward}")
        return step


@dataclass(frozen=True)
class Server:
    url: str

    def session(self) -> contextlib.closing[Session]:
        return contextlib.closing(Session(self.url))

    def action_schema(self) -> dict[str, Any]:
        import httpx

        try:
            schema = httpx.get(f"{self.url}/schema", timeout=60, follow_redirects=True).raise_for_status().json()
            return {"required": [], **schema["action"], "properties": dict(schema["action"]["properties"])}
        except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
            said = str(error).partition("\n")[0]
            raise BadTask(f"no OpenEnv server answers at {self.url}: {said}") from error
