"""What this machine, or the container around us, can give the engine."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

from graph_nerve.machine.threads import chosen_threads

CGROUP = Path("/sys/fs/cgroup")
CPU_INFO = Path("/proc/cpuinfo")
# Linux's name for a set of instructions, and llama.cpp's.
_INSTRUCTIONS = {
    "avx512f": "AVX512",
    "avx_vnni": "AVX_VNNI",
    "amx_int8": "AMX_INT8",
    "asimddp": "DOTPROD",
    "i8mm": "MATMUL_INT8",
}


def total_memory() -> int:
    """Returns the bytes that the machine or container has in all, since what is free changes."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int((CGROUP / name).read_text()))
    return min(limits)


def count_threads() -> int:
    """Returns the chosen count, or half the CPUs (most are hyper-threads) but two if possible.

    The threads wait for each other, so one more than a container's quota slows them all.
    """
    if chosen := chosen_threads():
        return chosen
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    threads = max(cpus // 2, min(cpus, 2))
    return max(int(min(threads, _cpu_quota())), 1)


def unused_instructions(engine_features: str) -> list[str]:
    """Returns what this CPU has for matrices that the engine's build, by its own list, lacks."""
    flags: set[str] = set()
    with suppress(OSError):  # Only Linux has it. The wheels for macOS use all that there is.
        flags.update(CPU_INFO.read_text().split())
    return [
        name
        for flag, name in _INSTRUCTIONS.items()
        if flag in flags and f"{name} = 1" not in engine_features
    ]


def _cpu_quota() -> float:
    """Returns how many CPUs a container may keep busy, by either version of cgroups."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # It is not there, or it says "max".
            words = " ".join((CGROUP / name).read_text() for name in names).split()
            quota, period = map(int, words)
            if quota > 0:
                return quota / period
    return math.inf
