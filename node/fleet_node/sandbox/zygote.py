"""A bare Python that forks a confined child for each answer, which is much quicker than starting one.

Its input is a socket. Each message on it ends the child before, and one that carries a socket begins another. It never
sees an answer, so no child finds another's in its memory.
"""

import gc
import importlib
import os
import random
import signal
import site
import socket
import sys
import sysconfig
import warnings
from typing import NoReturn

from fleet_node.sandbox import inmate
from fleet_node.sandbox.kernel import Kernel

_OFTEN_IMPORTED = "array bisect cmath collections copy datetime functools heapq itertools math re string typing"
_LIBRARIES = ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache"]


def _child(kernel: Kernel, channel: int, cpu_seconds: int) -> NoReturn:
    try:
        os.dup2(channel, inmate.CHANNEL)
        for stream in (0, 1):
            os.dup2(os.memfd_create("stream"), stream)
        os.closerange(inmate.CHANNEL + 1, 64)
        try:
            kernel.lock_down(cpu_seconds)
        except (OSError, ValueError) as error:
            inmate.say(str(error))
        else:
            inmate.say(None)
            random.seed(0)
            inmate.serve()
    finally:
        os._exit(0)


def main() -> None:
    control, child = socket.socket(fileno=os.dup(0)), None
    del sys.path[-1]  # the node's own code
    for name in _OFTEN_IMPORTED.split():
        importlib.import_module(name)
    site.setquit()
    warnings.simplefilter("ignore")
    sys.setrecursionlimit(20_000)
    os.environ.clear()
    try:
        kernel = Kernel()
        kernel.allow_only_reading([*sys.path, sysconfig.get_config_var("LIBDIR") or "", *_LIBRARIES])
    except OSError as error:
        control.send(str(error).encode())
        return
    control.send(b"\n")
    gc.freeze()
    while True:
        message, channels, _, _ = socket.recv_fds(control, 16, 1)
        if child:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
        if not message:
            return
        if (child := os.fork() if channels else None) == 0:
            _child(kernel, channels[0], int(message))
        for channel in channels:
            os.close(channel)
