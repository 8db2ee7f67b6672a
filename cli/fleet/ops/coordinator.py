"""`fleet identity stats`: what Gensyn's SwarmCoordinator contract holds for each peer id. It only reads."""

import contextlib
import json
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx

from fleet.errors import BadInput, FleetError
from fleet.ops.identities import Standing
from fleet.store.fleets import Store

ENDPOINT = "https://gensyn-testnet.g.alchemy.com/public"
CONTRACTS = {
    "codezero": "0x7745a8FE4b8D2D2c3BB103F8dCae822746F35Da0",
    "reasoning-gym": "0xFaD7C5e93f28257429569B854151A1B8DCD404c2",
    "math": "0x69C6e1D608ec64885E7b185d39b04B491a71768C",
    "math-hard": "0x6947c6E196a48B77eFa9331EC1E3e45f3Ee5Fd58",
}
_GET_TOTAL_REWARDS, _GET_TOTAL_WINS, _GET_VOTER_VOTE_COUNT = "80c3d97f", "099c4002", "dfb3c7df"
_WORD = 32
_AT_ONCE, _MOST_REPLY_BYTES = 4, 2**20


def _word(number: int) -> bytes:
    return number.to_bytes(_WORD)


def _string(text: str) -> bytes:
    return _word(len(data := text.encode())) + data + bytes(-len(data) % _WORD)


def _strings(texts: Sequence[str]) -> bytes:
    offsets, tail = b"", b""
    for text in texts:
        offsets, tail = offsets + _word(_WORD * len(texts) + len(tail)), tail + _string(text)
    return _word(len(texts)) + offsets + tail


class _Contract:
    def __init__(self, client: httpx.Client, endpoint: str, address: str) -> None:
        self._client, self._endpoint, self._address = client, endpoint, address
        self._where = urlsplit(endpoint).hostname  # the rest of an endpoint's address is often a key

    def read(self, selector: str, argument: bytes, count: int, signed: bool = False) -> list[int]:
        """The words of the answer, of which there have to be `count`."""
        call = {"to": self._address, "data": f"0x{selector}{(_word(_WORD) + argument).hex()}"}
        result = self._post({"jsonrpc": "2.0", "id": 1, "method": "eth_call", "params": [call, "latest"]})
        if not re.fullmatch(rf"0x[0-9a-fA-F]{{{2 * _WORD * count}}}", result):
            what = "there is no contract" if result == "0x" else "something other than a SwarmCoordinator answers"
            raise FleetError(f"{what} at {self._address} on {self._where}; check --contract and --rpc")
        data = bytes.fromhex(result[2:])
        return [int.from_bytes(data[at : at + _WORD], signed=signed) for at in range(0, len(data), _WORD)]

    def _post(self, request: object) -> str:
        body = b""
        try:
            with self._client.stream("POST", self._endpoint, json=request) as response:
                for chunk in response.iter_bytes():
                    if len(body := body + chunk) > _MOST_REPLY_BYTES:
                        break
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise FleetError(f"{self._where} does not answer ({type(error).__name__}); try another --rpc") from None
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            if "error" in (reply := json.loads(body)):
                raise FleetError(f"{self._where} refused the call: {str(reply['error']['message'])[:300]}")
            return str(reply["result"])
        raise FleetError(f"{self._where} gave no JSON-RPC answer (HTTP {response.status_code}); try another --rpc")


def stats(store: Store, contract: str, endpoint: str | None) -> list[Standing]:
    address, endpoint = CONTRACTS.get(contract.strip().lower(), contract.strip()), (endpoint or ENDPOINT).strip()
    if not re.fullmatch(r"0x[0-9a-fA-F]{40}", address):
        raise BadInput(f"--contract {contract!r}: expected 0x and 40 hex digits, or one of {', '.join(CONTRACTS)}")
    if not re.fullmatch(r"https?://[!-~]+", endpoint):
        raise BadInput("--rpc: expected an http or https address")
    if not (nodes := store.nodes.all()):
        raise BadInput(f"fleet {store.name} has no identity; `fleet identity import swarm.pem` adds one")
    with httpx.Client(timeout=30) as client, ThreadPoolExecutor(_AT_ONCE) as threads:
        reader, ids = _Contract(client, endpoint, address), [node.peer_id for node in nodes]
        rewards = reader.read(_GET_TOTAL_REWARDS, _strings(ids), 2 + len(ids), signed=True)[2:]
        wins = list(threads.map(lambda id: reader.read(_GET_TOTAL_WINS, _string(id), 1)[0], ids))
        votes = list(threads.map(lambda id: reader.read(_GET_VOTER_VOTE_COUNT, _string(id), 1)[0], ids))
    return [
        Standing(name=node.name, peer_id=node.peer_id, rewards=reward, wins=won, participation=voted)
        for node, reward, won, voted in zip(nodes, rewards, wins, votes, strict=True)
    ]
