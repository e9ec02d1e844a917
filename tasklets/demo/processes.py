"""Prints the five processes with the most resident memory."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def from_proc() -> Iterator[tuple[int, str, str]]:
    """Linux, where a small system may have no `ps`."""
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # It ended meanwhile.
            pages = int((folder / "statm").read_text().split()[1])
            name = (folder / "comm").read_text(errors="replace").strip()
            yield pages * os.sysconf("SC_PAGE_SIZE") // 1024, folder.name, name


def from_ps() -> Iterator[tuple[int, str, str]]:
    for line in subprocess.check_output(["ps", "-axo", "rss=,pid=,comm="], text=True).splitlines():
        kilobytes, pid, command = line.split(None, 2)
        yield int(kilobytes), pid, Path(command).name


if __name__ == "__main__":
    processes = from_proc() if Path("/proc/self/statm").exists() else from_ps()
    for kilobytes, pid, name in sorted(processes, reverse=True)[:5]:
        print(f"{name} (pid {pid}): {kilobytes // 1024} MB")
