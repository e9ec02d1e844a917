"""A seccomp filter that keeps a sandboxed program from every named Unix socket.

It is for kernels whose Landlock can't. A filter can't read an address, so it refuses to make any
socket that could be pointed at one. It allows connected pairs, which asyncio and many others need.
"""

import errno
import os
import platform
import socket
import struct
from functools import cache
from typing import NamedTuple


class _Machine(NamedTuple):
    audit_arch: int
    socket: int
    socketpair: int


MACHINES = {"x86_64": _Machine(0xC000003E, 41, 53), "aarch64": _Machine(0xC00000B7, 198, 199)}
_IO_URING_SETUP = 425
_FIRST_X32_CALL = 0x40000000
_SOCKET_TYPE_BITS = 0xF

# See seccomp(2): classic BPF's instructions, the offsets in `seccomp_data`, and the verdicts.
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_CALL, _ARCH, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_ALLOW, _KILL = 0x7FFF0000, 0x80000000
_REFUSE, _NO_SUCH_CALL = 0x50000 | errno.EPERM, 0x50000 | errno.ENOSYS


def filter_path() -> str:
    """Returns a path from which a child of ours can read this machine's filter."""
    return f"/proc/{os.getpid()}/fd/{_filter_file()}"


@cache
def _filter_file() -> int:
    file = os.memfd_create("seccomp")
    os.write(file, b"".join(_build_filter(MACHINES[platform.machine()])))
    return file


def _build_filter(machine: _Machine) -> list[bytes]:
    check_socket = [
        _step(_LOAD, _FIRST_ARGUMENT),
        *_when(_IF_EQUAL, socket.AF_UNIX, _step(_RETURN, _REFUSE)),
        _step(_RETURN, _ALLOW),
    ]
    check_pair = [  # One of a datagram pair could still send to any address.
        _step(_LOAD, _SECOND_ARGUMENT),
        _step(_AND, _SOCKET_TYPE_BITS),
        *_when(_IF_EQUAL, socket.SOCK_STREAM, _step(_RETURN, _ALLOW)),
        *_when(_IF_EQUAL, socket.SOCK_SEQPACKET, _step(_RETURN, _ALLOW)),
        _step(_RETURN, _REFUSE),
    ]
    check_call = [
        _step(_LOAD, _CALL),
        *_when(_IF_AT_LEAST, _FIRST_X32_CALL, _step(_RETURN, _NO_SUCH_CALL)),
        # A ring makes sockets with no system call that a filter would see.
        *_when(_IF_EQUAL, _IO_URING_SETUP, _step(_RETURN, _NO_SUCH_CALL)),
        *_when(_IF_EQUAL, machine.socket, *check_socket),
        *_when(_IF_EQUAL, machine.socketpair, *check_pair),
        _step(_RETURN, _ALLOW),
    ]
    return [
        _step(_LOAD, _ARCH),
        *_when(_IF_EQUAL, machine.audit_arch, *check_call),
        _step(_RETURN, _KILL),  # A 32-bit program's calls have other numbers.
    ]


def _when(test: int, value: int, *steps: bytes) -> list[bytes]:
    """Returns `steps` behind a test that skips them if it fails."""
    return [_step(test, value, skip_if_false=len(steps)), *steps]


def _step(code: int, value: int, skip_if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", code, 0, skip_if_false, value)
