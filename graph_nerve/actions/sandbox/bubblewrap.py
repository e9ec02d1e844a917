"""Running a program inside a sandbox, with bubblewrap."""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from graph_nerve.actions import credentials
from graph_nerve.actions.sandbox import landlock, seccomp
from graph_nerve.actions.sandbox.policy import Sandbox, Table, access_in
from graph_nerve.core.errors import SetupError
from graph_nerve.core.outcome import Refusal
from graph_nerve.core.secret_rule import find_secrets
from graph_nerve.core.text import first_line
from graph_nerve.machine.paths import real_path

_UNSANDBOXED = "or run without a sandbox"


def require_support(sandbox: Sandbox) -> None:
    """Tries the sandbox once, as a system may have bubblewrap and still forbid what it needs."""
    if sys.platform != "linux":
        raise SetupError(f"a sandbox needs Linux: use a Linux container or VM, {_UNSANDBOXED}")
    words, env = wrap_command(sandbox, ["/bin/sh", "-c", ":"], Path("/"), os.environ, {})
    tried = subprocess.run(words, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if tried.returncode:
        raise SetupError(
            f"the sandbox can't be enforced here ({first_line(tried.stderr)}): allow user "
            f"namespaces for bwrap, in AppArmor or in the container's settings, {_UNSANDBOXED}"
        )


def wrap_command(
    sandbox: Sandbox,
    words: Sequence[str],
    folder: Path,
    inherited: Mapping[str, str],
    added: Mapping[str, str],
) -> tuple[list[str], dict[str, str]]:
    """Returns the command line and the environment that run `words` in the sandbox.

    bwrap stays in the process group that we supervise, and killing that ends its PID namespace.
    So we don't need `--die-with-parent`, which would fire when the starting thread ends.
    """
    env = {name: value for name, value in inherited.items() if _may_inherit(name, value, sandbox)}
    # The tasklet's variables are set only inside, or LD_PRELOAD would act on bwrap itself.
    assignments = [f"{name}={value}" for name, value in added.items() if name.isidentifier()]
    carriers = {
        f"GRAPH_NERVE_SET_{number}": assignment
        for number, assignment in enumerate(["TMPDIR=/tmp", *assignments])
    }
    exports = " ".join(f'"${name}"' for name in carriers)
    script = f'export {exports}; unset {" ".join(carriers)}; exec "$@"'
    options = ["--cap-drop", "ALL", *_mounts(sandbox), "--chdir", str(real_path(folder))]
    bwrap = [*_launcher(sandbox), *options]
    return _bar_sockets(bwrap, ["/bin/sh", "-c", script, "sh", *words]), env | carriers


def _may_inherit(name: str, value: str, sandbox: Sandbox) -> bool:
    """Checks that an environment variable holds no secret, and is not named like one.

    The secret rule passes over values that are too short or common to mask, and paths to keys.
    A sandboxed program must not get those either, so the name is tested too.
    """
    if name in sandbox.secrets or credentials.VARIABLES.search(name):
        return False
    return not find_secrets(name, value)


def _bar_sockets(bwrap: list[str], program: list[str]) -> list[str]:
    """Returns the whole command line, in which the program can reach no Unix socket outside.

    No mount can ensure that: a read-only one allows connecting, and a socket may be anywhere.
    """
    if platform.machine() not in seccomp.MACHINES:
        machines = " or ".join(seccomp.MACHINES)
        raise SetupError(f"a sandbox needs an {machines} machine: use one, {_UNSANDBOXED}")
    if landlock.is_available():
        python = real_path(Path(sys.executable))
        script = real_path(Path(landlock.__file__))
        return [*bwrap, "--", str(python), "-I", "-S", str(script), *program]
    with_filter_open = ["/bin/sh", "-c", 'exec "$@" 9<"$0"', seccomp.filter_path()]
    return [*with_filter_open, *bwrap, "--seccomp", "9", "--", *program]


def _launcher(sandbox: Sandbox) -> list[str]:
    """Returns the words that start bubblewrap, with the network that the program is to have."""
    bwrap = _find_program("bwrap", sandbox)
    if not bwrap:
        raise SetupError(
            f"a sandbox needs bubblewrap: install it (apt install bubblewrap), {_UNSANDBOXED}"
        )
    if not sandbox.loopback:
        if sandbox.network:
            return [bwrap, "--unshare-all", "--share-net"]
        return [bwrap, "--unshare-all"]
    nsenter = _find_program("nsenter", sandbox)
    if not nsenter:
        raise Refusal("Beside a job, the sandbox needs nsenter (util-linux), which is missing.")
    user, net = sandbox.loopback
    # After nsenter, `--share-net` shares the job's network. In the job's user namespace we are
    # root, so our own ids are set again.
    joined = [nsenter, "--preserve-credentials", f"--user={user}", f"--net={net}", "--"]
    ids = ["--unshare-user", "--uid", str(os.getuid()), "--gid", str(os.getgid())]
    return [*joined, bwrap, "--unshare-all", "--share-net", *ids]


def _find_program(name: str, sandbox: Sandbox) -> str | None:
    """Returns the path of a program, skipping any copy that a run could have written."""
    for folder in os.get_exec_path():
        found = shutil.which(name, path=folder)
        if found and sandbox.access(real_path(Path(found))) != "write":
            return str(real_path(Path(found)))
    return None


def _mounts(sandbox: Sandbox) -> Iterator[str]:
    """Yields bwrap's mount options. Hidden folders turn read-only last, after mounts in them."""
    table = _build_mount_table(sandbox)
    sealed = []
    for path in sorted(table):
        access = table[path]
        name = str(path)
        if access in ("read", "write"):
            yield from ("--bind" if access == "write" else "--ro-bind", name, name)
        elif access == "scratch":
            yield from ("--tmpfs", name)
        elif path.is_dir():
            yield from ("--tmpfs", name)
            sealed += ["--remount-ro", name]
        else:
            yield from ("--ro-bind", os.devnull, name)
        if name == "/":
            yield from ("--dev", "/dev", "--proc", "/proc")
    yield from sealed


def _build_mount_table(sandbox: Sandbox) -> Table:
    """Returns the access table to mount, adjusted to the files that exist now."""
    wanted = dict(sandbox.table)
    table: Table = {Path("/"): wanted.pop(Path("/"))}
    for path in sorted(wanted):
        outer = access_in(table, path)
        is_covered = wanted[path] == "hide" and outer in ("hide", "scratch")
        # These paths had no links, so a link was planted since, and a mount would follow it.
        if is_covered or not os.path.exists(path) or real_path(path) != path:  # noqa: PTH110
            continue
        between = list(takewhile(lambda folder: folder not in table, path.parents))  # noqa: B023
        if outer == "write":  # Mounted parents can't be renamed to expose a hidden path.
            table |= dict.fromkeys(between, "write")
        elif outer == "scratch" and between:  # Makes a write next to a visible folder fail.
            table[between[-1]] = "hide"
        table[path] = wanted[path]
    return table
