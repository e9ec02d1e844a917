"""Finding the real programs that live tests need, and ports for them."""

import os
import shutil
import socket
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


def unavailable(reason):
    """Skips the test, or fails it in CI, which must not pass by skipping."""
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def program(name):
    folders = [str(CHECKOUT / ".tools" / name / "bin"), *os.get_exec_path(), "/usr/sbin"]
    folders += map(str, Path("/usr/lib/postgresql").glob("*/bin"))
    found = shutil.which(name, path=os.pathsep.join(folders))
    return found or unavailable(f"{name} is not installed: .ci/run shows how to get it")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
