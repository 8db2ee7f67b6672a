"""The base image of test hosts: a minimal Debian with sshd, and without Python or systemd."""

import hashlib
import io
import os
import shutil
import ssl
import subprocess
import tarfile
from pathlib import Path

import docker

from tests.rig.tools import CACHE, PACE, debian_program, one_at_a_time, require

SITECUSTOMIZE = "/usr/lib/python311.zip/sitecustomize.py"
"""First on every Python's path, and no file of Debian's."""
_CERTIFICATES = "/etc/ssl/rig-bundle.crt"
# A host has to trust the same package mirrors as this machine.
VARIABLES = {"SSL_CERT_FILE": _CERTIFICATES, "PIP_CERT": _CERTIFICATES} | {
    name: os.environ[name] for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX") if name in os.environ
}


def engine():
    try:
        client = docker.from_env(timeout=600)
        client.ping()
    except (docker.errors.DockerException, OSError):
        client = None
    require(client, "needs a Docker engine")
    require(os.getuid() == 0, "needs root, to build the test hosts' file system")
    require(shutil.which("ssh"), "needs the OpenSSH client")
    return client


def archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in files.items():
            data = content if isinstance(content, bytes) else content.encode()
            entry = tarfile.TarInfo(name.lstrip("/"))
            entry.size, entry.mode = len(data), 0o755 if data.startswith(b"#!") else 0o644
            tar.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def _root_file_system():
    path = CACHE / "bookworm-sshd.tar"
    if not path.exists():
        draft = path.with_name("draft.tar")
        options = ["--variant=minbase", "--include=openssh-server,ca-certificates,sudo", "--quiet"]
        subprocess.run([debian_program("mmdebstrap", "mmdebstrap"), *options, "bookworm", draft], check=True)
        draft.rename(path)
    return path


@one_at_a_time
def stocked_image(client):
    """With what many real images have. It saves each host a run of apt."""
    tag = f"{base_image(client)}-stocked"
    if not client.images.list(tag):
        packages = "apt-get -qq update && apt-get -qq install python3-venv python3-apt curl"
        client.images.build(fileobj=io.BytesIO(f"FROM {base_image(client)}\nRUN {packages}".encode()), tag=tag, rm=True)
    return tag


@one_at_a_time
def base_image(client):
    bundle = Path(ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt").read_bytes()
    made_of = bundle + repr((VARIABLES, PACE)).encode() + Path(__file__).read_bytes()
    tag = f"fleet-rig:{hashlib.sha256(made_of).hexdigest()[:12]}"
    if not client.images.list(tag):
        client.api.import_image_from_file(str(_root_file_system()), repository="fleet-rig", tag="root")
        recipe = f"""
            FROM fleet-rig:root
            COPY bundle {_CERTIFICATES}
            COPY pace {SITECUSTOMIZE}
            RUN rm /etc/ssh/ssh_host_* && mkdir -p /run/sshd \\
             && echo 'APT::Install-Recommends "false"; Acquire::Retries "3";' >/etc/apt/apt.conf.d/rig
            ENV {" ".join(f"{name}={value}" for name, value in VARIABLES.items())}
        """
        context = io.BytesIO(archive({"Dockerfile": recipe, "bundle": bundle, "pace": PACE}))
        client.images.build(fileobj=context, custom_context=True, tag=tag, rm=True)
    return tag
