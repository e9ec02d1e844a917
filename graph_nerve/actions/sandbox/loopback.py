"""Letting a sandboxed command reach a job's ports, by running it in that job's network.

A sandbox with no network gives each program a network namespace with only a loopback. Bubblewrap
can't join one that exists, so `nsenter` does that, and bubblewrap then confines all the rest.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from graph_nerve.actions.action import CallContext
from graph_nerve.actions.sandbox.policy import Sandbox
from graph_nerve.core.state import job_handles

_NS_GET_USERNS = 0xB701  # See ioctl_ns(2).


def sandbox_with_jobs(context: CallContext, cleanup: ExitStack) -> Sandbox | None:
    """Returns the call's sandbox, with the loopback of any job of its agent or of one above."""
    sandbox = context.workspace.sandbox
    scope = context.scope
    if not sandbox or sandbox.network or not scope:
        return sandbox
    for job in map(scope.run.jobs.get, [*scope.outer_jobs, *job_handles(context.state)]):
        # A job in a wider sandbox could serve the files that this one hides.
        if not job or job.ending.done() or job.sandbox != sandbox:
            continue
        for pid in _members(job.process.pid):
            with suppress(OSError):  # It has ended since.
                net = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
                cleanup.callback(os.close, net)
                if os.path.samestat(os.fstat(net), Path("/proc/self/ns/net").stat()):
                    continue  # Bubblewrap's first process stays outside.
                owner = fcntl.ioctl(net, _NS_GET_USERNS)
                cleanup.callback(os.close, owner)
                ours = f"/proc/{os.getpid()}/fd"  # Unlike the job's own paths, these outlast it.
                return replace(sandbox, loopback=(f"{ours}/{owner}", f"{ours}/{net}"))
    return sandbox


def _members(group: int) -> Iterator[int]:
    """Yields the processes of a group, oldest first. Ids start again from 1 when they run out."""
    pids = (int(path.name) for path in Path("/proc").iterdir() if path.name.isdigit())
    for pid in sorted(pids, key=lambda pid: (pid < group, pid)):
        with suppress(OSError):
            if os.getpgid(pid) == group:
                yield pid
