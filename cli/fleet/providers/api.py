"""HTTP for the marketplaces: bounded replies, errors by whether the call can have taken effect, and no secrets."""

import functools
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

import httpx
from pydantic_core import from_json

from fleet.errors import ProviderError, RateLimited, Refused

_MAX_REPLY_BYTES = 64 * 2**20
_TRIES = 3
_RATE_LIMITED_TRIES = 6
_BACKOFF_SECONDS = 0.5
TIMEOUT_SECONDS = 30.0
_LONGEST_REPLY_SECONDS = 120.0
_PRIVATE_KEY = re.compile(r"-----BEGIN.*", re.DOTALL)
_certificates = functools.cache(httpx.create_ssl_context)  # loading them takes longer than most calls
Result = TypeVar("Result")


class Declined(Refused):
    """The provider's own answer, in JSON. What it means differs from one provider to the next."""

    def __init__(self, message: str, status: int, reply: Any) -> None:
        super().__init__(message)
        self.status, self.reply = status, reply


def repeated(call: Callable[[], Result]) -> Result:
    """Only for a call that does no harm when made twice, which its HTTP method does not tell."""
    failures = waits = 0
    while True:
        try:
            return call()
        except RateLimited as error:
            if (waits := waits + 1) == _RATE_LIMITED_TRIES:
                raise
            time.sleep(error.retry_after)
        except ProviderError as error:
            if isinstance(error, Refused) or (failures := failures + 1) == _TRIES:
                raise
            time.sleep(failures * _BACKOFF_SECONDS)


class Api:
    def __init__(self, title: str, url: str, key: str | None, headers: dict[str, str], key_help: str) -> None:
        self._title, self._key, self._key_help = title, key, key_help
        self._client = httpx.Client(
            base_url=url,
            headers=headers | {"User-Agent": "swarm-fleet"},
            timeout=TIMEOUT_SECONDS,
            verify=_certificates(),
        )

    def once(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        content, deadline = bytearray(), time.monotonic() + _LONGEST_REPLY_SECONDS
        try:
            with self._client.stream(method, path, json=body, **options) as response:
                for chunk in response.iter_bytes():
                    content += chunk
                    if len(content) > _MAX_REPLY_BYTES or time.monotonic() > deadline:
                        raise ProviderError(f"{self._title}'s reply is over 64 MiB, or takes minutes to arrive")
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Refused(f"cannot reach {self._title} at {self._client.base_url}: {error}") from error
        except httpx.HTTPError as error:  # not quoted or chained: it may hold a piece of the reply
            raise ProviderError(f"{self._title} did not answer ({type(error).__name__})") from None
        return self._read(response, bytes(content))

    def _read(self, response: httpx.Response, content: bytes) -> Any:
        status = response.status_code
        if status == 401:
            what = "refused the API key" if self._key else "needs an API key for this"
            raise Refused(f"{self._title} {what}; {self._key_help}")
        if status == 429:
            wait = response.headers.get("Retry-After", "")
            text = f"{self._title} is limiting calls (HTTP 429)"
            raise RateLimited(text, min(60, int(wait)) if re.fullmatch(r"[0-9]{1,9}", wait) else 5)
        if status in (202, 204) and not content:
            return None
        try:
            reply = from_json(content)
        except ValueError:
            raise ProviderError(f"{self._title}'s reply (HTTP {status}) is not JSON") from None
        if response.is_success:
            return reply
        text = f"{self._title} answered HTTP {status}: {self.complaint(reply) or response.reason_phrase}"
        raise Declined(text, status, reply) if response.is_client_error and status != 408 else ProviderError(text)

    def complaint(self, reply: Any) -> str:
        """What an error says, wherever these providers put it."""
        first = reply["errors"][0] if isinstance(reply, dict) and _is_filled_list(reply.get("errors")) else reply
        parts = [first.get(name) for name in ("error", "details", "message", "msg")] if isinstance(first, dict) else []
        return self.without_secrets(": ".join(part for part in parts if isinstance(part, str) and part))

    def without_secrets(self, text: str) -> str:
        return _PRIVATE_KEY.sub("[key]", text.replace(self._key, "[key]") if self._key else text).strip()[:300]


def _is_filled_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value)
