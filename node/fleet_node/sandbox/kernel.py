"""What the kernel enforces: Landlock says which files can be read, and seccomp which system calls exist.

Both work without privileges. libseccomp is not used, because a rented container seldom has it.
"""

import ctypes
import errno
import os
import resource
import signal
import struct
from collections.abc import Iterable

MEMORY_BYTES = 512 * 2**20
OUTPUT_BYTES = 2**20

_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
"""The column of its numbers below, and its name in a seccomp filter."""
# None of these makes a process, a thread or a socket, sends a signal, or changes a file or a limit.
_CALLS = {
    "read": (0, 63),
    "write": (1, 64),
    "close": (3, 57),
    "stat": (4, None),
    "fstat": (5, 80),
    "lseek": (8, 62),
    "mmap": (9, 222),
    "mprotect": (10, 226),
    "munmap": (11, 215),
    "brk": (12, 214),
    "rt_sigaction": (13, 134),
    "rt_sigprocmask": (14, 135),
    "rt_sigreturn": (15, 139),
    "pread64": (17, 67),
    "mremap": (25, 216),
    "getpid": (39, 172),
    "getcwd": (79, 17),
    "gettid": (186, 178),
    "futex": (202, 98),
    "getdents64": (217, 61),
    "clock_gettime": (228, 113),
    "clock_nanosleep": (230, 115),
    "exit_group": (231, 94),
    "newfstatat": (262, 79),
    "getrandom": (318, 278),
}
_OPENAT = (257, 56)
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC  # Landlock did not see truncation before Linux 6.2
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EVERY_ACCESS, _READ_FILE, _READ_FOLDER = 2**13 - 1, 4, 8
_SET_PDEATHSIG, _SET_DUMPABLE, _SET_SECCOMP, _SET_NO_NEW_PRIVS = 1, 4, 22, 38
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _DENY = 0x7FFF0000, 0x50000 | errno.EPERM


def _program(machine: str) -> bytes:
    column, name = _MACHINES[machine]
    allowed = [numbers[column] for numbers in _CALLS.values() if numbers[column] is not None]
    steps = [
        *[(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, name), (_RETURN, 0, 0, _DENY), (_LOAD, 0, 0, 0)],
        *((_IF_EQUAL, len(allowed) - index + 2, 0, number) for index, number in enumerate(allowed)),
        *[(_IF_EQUAL, 0, 3, _OPENAT[column]), (_LOAD, 0, 0, 32), (_IF_ANY_BIT, 1, 0, _WRITING)],
        *[(_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _DENY)],
    ]
    return b"".join(struct.pack("HBBI", *step) for step in steps)


class Kernel:
    """Its methods raise OSError with a reason that a user can read."""

    def __init__(self) -> None:
        if (machine := os.uname().machine) not in _MACHINES:
            raise OSError("it needs an x86-64 or Arm processor")
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._steps = ctypes.create_string_buffer(program := _program(machine))
        self._filter = struct.pack("HP", len(program) // 8, ctypes.addressof(self._steps))

    def _call(self, function: str, what: str, *arguments: int | bytes) -> int:
        words = [ctypes.c_long(one) if isinstance(one, int) else one for one in (*arguments, 0, 0, 0)]
        if (result := int(getattr(self._libc, function)(*words))) < 0:
            raise OSError(f"the kernel refuses {what} ({os.strerror(ctypes.get_errno())})")
        return result

    def allow_only_reading(self, paths: Iterable[str]) -> None:
        """Children inherit it."""
        what = "Landlock, which came with Linux 5.13"
        self._call("prctl", what, _SET_NO_NEW_PRIVS, 1)
        rules = self._call("syscall", what, _CREATE_RULESET, struct.pack("Q", _EVERY_ACCESS), 8)
        for path in filter(os.path.exists, paths):
            handle = os.open(path, os.O_PATH)
            access = _READ_FILE | _READ_FOLDER * os.path.isdir(path)  # noqa: PTH112 - pathlib would slow each fork
            self._call("syscall", what, _ADD_RULE, rules, 1, struct.pack("=Qi", access, handle))
            os.close(handle)
        self._call("syscall", what, _RESTRICT_SELF, rules)
        os.close(rules)

    def lock_down(self, cpu_seconds: int) -> None:
        self._call("prctl", "to end a child with its parent", _SET_PDEATHSIG, signal.SIGKILL)
        self._call("prctl", "to do without core dumps", _SET_DUMPABLE, 0)
        limits = {resource.RLIMIT_CPU: cpu_seconds, resource.RLIMIT_AS: MEMORY_BYTES}
        for kind, most in (limits | {resource.RLIMIT_FSIZE: OUTPUT_BYTES, resource.RLIMIT_NOFILE: 64}).items():
            resource.setrlimit(kind, (most, most))
        self._call("prctl", "seccomp", _SET_SECCOMP, 2, self._filter)
