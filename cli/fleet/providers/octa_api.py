"""HTTP for OctaSpace's current API: credentials, retries and errors."""

import os
import re
import time
from pathlib import Path
from typing import Any

import httpx
import yaml
from pydantic_core import from_json

from fleet.errors import BadInput, OfferGone, ProviderError, RateLimited, Refused

_KEY = re.compile(r"octa_ak_[!-~]+")
_WHERE_KEYS_ARE = "make one under Account > Credentials > API Keys"
_MAX_REPLY_BYTES = 64 * 2**20
_TRIES = 3
_BACKOFF_SECONDS = 0.5
TIMEOUT_SECONDS = 30.0


class NotFound(Refused):
    pass


def credentials() -> tuple[str, str]:
    """The API's address and key, from the variables or the files of OctaSpace's own tools."""
    key, url = os.environ.get("OCTA_API_KEY", "").strip(), None
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "octa")
    for path in (folder / "next.yaml", folder / "config.yaml"):
        if not key and path.is_file():
            try:
                stored = yaml.safe_load(path.read_bytes())
            except yaml.YAMLError:
                raise BadInput(f"{path} is not valid YAML") from None  # the parser's message would quote the key
            if isinstance(stored, dict) and _KEY.fullmatch(str(stored.get("api_key"))):
                key, url = stored["api_key"], stored.get("api_url")
    if not key:
        raise BadInput(f"OctaSpace needs an API key: {_WHERE_KEYS_ARE}, and set OCTA_API_KEY here or in .env")
    if not _KEY.fullmatch(key):
        raise BadInput(f"OCTA_API_KEY is not an OctaSpace API key, which begins octa_ak_; {_WHERE_KEYS_ARE}")
    url = os.environ.get("OCTA_API_URL") or os.environ.get("OCTA_BASE_URL") or url or "https://api.octa.space"
    if not re.fullmatch(r"https?://[!-~]+", url := str(url).strip()):
        raise BadInput(f"OCTA_API_URL {url!r} is not an http or https address")
    return url, key


class OctaApi:
    def __init__(self, url: str, key: str) -> None:
        self._key = key
        headers = {"Authorization": f"Bearer {key}", "X-OCTA-APP": "swarm-fleet"}
        self._client = httpx.Client(base_url=url, headers=headers, timeout=TIMEOUT_SECONDS)

    def repeatable(self, method: str, path: str) -> Any:
        for attempt in range(1, _TRIES):
            try:
                return self.once(method, path)
            except RateLimited as error:
                time.sleep(error.retry_after)
            except Refused:
                raise
            except ProviderError:
                time.sleep(attempt * _BACKOFF_SECONDS)
        return self.once(method, path)

    def once(self, method: str, path: str, body: Any = None) -> Any:
        try:
            with self._client.stream(method, path, json=body) as response:
                content = bytearray()
                for chunk in response.iter_bytes():
                    content += chunk
                    if len(content) > _MAX_REPLY_BYTES:
                        raise ProviderError("OctaSpace's reply is larger than 64 MiB")
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Refused(f"cannot reach OctaSpace at {self._client.base_url}: {error}") from error
        except httpx.HTTPError as error:
            raise ProviderError(f"OctaSpace did not answer: {error or type(error).__name__}") from error
        try:
            reply = from_json(content) if content else None
        except ValueError as error:
            raise ProviderError(f"OctaSpace's reply (HTTP {response.status_code}) is not JSON") from error
        if not response.is_success:
            raise self._error(response, reply.get("message") if isinstance(reply, dict) else None)
        return reply

    def _error(self, response: httpx.Response, message: object) -> ProviderError:
        said = str(message or response.reason_phrase).replace(self._key, "[key]")[:300]
        text = f"OctaSpace answered HTTP {response.status_code}: {said}"
        match response.status_code:
            case 400 if "not available" in said.lower():  # only the text tells a taken machine from an empty account
                return OfferGone(text)
            case 401:
                return Refused(f"OctaSpace refused the API key; {_WHERE_KEYS_ARE}")
            case 404:
                return NotFound(text)
            case 429:
                wait = response.headers.get("Retry-After", "")
                return RateLimited(text, min(60, int(wait)) if wait.isdecimal() else 5)
            case 400 | 402 | 403 | 422:
                return Refused(text)
        return ProviderError(text)
