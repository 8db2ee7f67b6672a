"""A Docker engine, here or at the end of a link, and the node's image in it."""

import contextlib
import io
import socket
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import docker
import docker.errors
import docker.utils
import urllib3

from fleet import assets
from fleet.errors import HostError
from fleet.hosts.link import CHUNK_BYTES, Link, Pipe, hang_up, serve, splice
from fleet.model import Software

_TIMEOUT_SECONDS = 30 * 60  # committing a layer of several gigabytes says nothing for minutes


class _WithoutCredentials(docker.APIClient):
    def _set_auth_headers(self, headers: dict[str, Any]) -> None:
        """The SDK would send every registry password in ~/.docker along with a build."""


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (docker.errors.DockerException, urllib3.exceptions.HTTPError, OSError) as error:
        raise HostError(f"Docker failed: {getattr(error, 'explanation', None) or error}") from error


def _refuse(connection: Pipe, error: HostError) -> None:
    """In HTTP, or the SDK would say only that its connection was reset."""
    connection.sendall(f"HTTP/1.0 502 Bad Gateway\r\n\r\n{error}".encode())
    connection.shutdown(socket.SHUT_WR)
    while connection.recv(CHUNK_BYTES):
        pass


@contextlib.contextmanager
def remote_engine(link: Link, sudo: bool) -> Iterator[docker.APIClient]:
    """The SDK talks to a private socket here, and each connection is piped to the engine through the link."""

    def carry(connection: Pipe) -> None:
        script = f"PATH=$PATH:/snap/bin; exec {'sudo -n ' * sudo}docker system dial-stdio"
        with contextlib.closing(connection), contextlib.suppress(OSError):
            try:
                with link.open(script) as command:
                    splice(connection, command.pipe)
            except HostError as error:
                _refuse(connection, error)

    with tempfile.TemporaryDirectory(prefix="fleet-", dir="/tmp") as folder, contextlib.ExitStack() as stack:
        listener = socket.create_server(f"{folder}/docker", family=socket.AF_UNIX)
        stack.callback(hang_up, listener)
        serve(listener, carry)
        with explained():
            client = _WithoutCredentials(f"unix://{folder}/docker", version="auto", timeout=_TIMEOUT_SECONDS)
        # The SDK would keep a connection open for each URL, and sshd allows only ten sessions on one link.
        client.headers["Connection"] = "close"
        client.close()  # only the connection that asked for the version
        yield stack.enter_context(client)


def local_engine() -> docker.APIClient:
    with explained():
        return docker.from_env(timeout=_TIMEOUT_SECONDS).api


def has_image(engine: docker.APIClient, image: str) -> bool:
    with explained(), contextlib.suppress(docker.errors.NotFound):
        return bool(engine.inspect_image(image))
    return False


def build_image(engine: docker.APIClient, software: Software, say: Callable[[str], None]) -> str:
    """Build the image, unless the engine has it, and return its tag."""
    build, base_image = software.build, software.base_image
    extras = [] if build == assets.WORKLOAD else sorted({*assets.IMAGE_LOCKS, *software.extra_locks})
    arguments = {"BASE_IMAGE": base_image, "ENVIRONMENT": assets.environment_name(build)}
    arguments |= {"LOCKS": " ".join([build, *extras]), "PACKAGES": " ".join(software.apt)}
    recipe = [assets.node_files()[name] for name in ("Dockerfile", "install.sh")]
    if build == assets.WORKLOAD:  # the user may have built another image under the same name
        pull_image(engine, base_image, say)
        with explained():
            recipe.append(engine.inspect_image(base_image)["Id"].encode())
    tag = f"swarm-fleet-node:{build}-{assets.digest(*arguments.values(), *recipe)}"
    if not has_image(engine, tag):
        with explained():
            events = engine.build(
                fileobj=io.BytesIO(assets.node_archive()),
                custom_context=True,
                encoding="gzip",
                tag=tag,
                buildargs=arguments,
                network_mode="host",
                use_config_proxy=False,
                forcerm=True,
                decode=True,
            )
            _follow(events, f"building the image from {base_image}", say)
    return tag


def pull_image(engine: docker.APIClient, image: str, say: Callable[[str], None]) -> None:
    if not has_image(engine, image):
        with explained():
            _follow(engine.pull(image, auth_config={}, stream=True, decode=True), f"pulling {image}", say)


def push_image(engine: docker.APIClient, tag: str, reference: str, say: Callable[[str], None]) -> None:
    repository, version = docker.utils.parse_repository_tag(reference)
    with explained():
        engine.tag(tag, repository, version)
        _follow(engine.push(repository, version or "latest", stream=True, decode=True), f"pushing {reference}", say)


def _follow(events: Iterable[dict[str, Any]], doing: str, say: Callable[[str], None]) -> None:
    say(doing)
    output = ""
    for event in events:
        if error := event.get("error"):
            raise HostError(f"{doing} failed: {output.strip()} {error}")
        text = str(event.get("stream", ""))
        output = "" if text.startswith("Step ") else (output + text)[-600:]
        if text.startswith("Step "):
            say(f"{doing}: {text.split(' :')[0].lower()}")
