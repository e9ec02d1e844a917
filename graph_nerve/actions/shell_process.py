"""Starting a model's shell command, so that nothing in it waits for a person."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from functools import cache

from graph_nerve.actions.action import CallContext
from graph_nerve.actions.sandbox.loopback import sandbox_with_jobs
from graph_nerve.actions.supervision import supervise
from graph_nerve.context.jobs import Job
from graph_nerve.spec.references import fill_all

_UNATTENDED = {
    **dict.fromkeys(["EDITOR", "VISUAL", "GIT_SEQUENCE_EDITOR"], "false"),
    # Git refuses an empty message and keeps a prepared one, so `rebase --continue` works.
    "GIT_EDITOR": "true",
    **dict.fromkeys(["PAGER", "GIT_PAGER", "MANPAGER"], "cat"),
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "PYTHONUNBUFFERED": "1",  # Or a server's first lines would wait in a buffer.
}


@cache
def find_shell() -> str:
    return shutil.which("bash", path=os.defpath) or shutil.which("bash") or "/bin/sh"


def start_shell(command: str, context: CallContext, cleanup: ExitStack) -> Job:
    """Starts a command, which ends when `cleanup` closes. Raises `OSError` or `ValueError`."""
    place, shell = context.workspace, find_shell()
    # Bash reads ~/.bashrc, even for one command, if it finds that it runs under ssh.
    words = [shell, *["--norc"] * shell.endswith("bash"), "-c", "--", command]
    # With no terminal, ssh would ask in a window. Whoever has set this has a program that answers.
    env = {"SSH_ASKPASS_REQUIRE": os.environ.get("SSH_ASKPASS_REQUIRE", "never"), **_UNATTENDED}
    env |= fill_all(place.env, context.variables)
    sandbox, withheld = sandbox_with_jobs(context, cleanup), context.variables.withheld
    pipes = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    process = cleanup.enter_context(supervise(words, place.folder, env, sandbox, withheld, **pipes))
    return Job(process, place.sandbox)
