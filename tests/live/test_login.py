"""The MCP conformance suite's client scenarios for OAuth, played as a user would."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.live.servers import CHECKOUT, free_port, program, unavailable
from tests.support import DONE, until
from tests.support.oauth import log_in

pytestmark = pytest.mark.live

# The suite starts a client for each scenario. Python would take seconds to start each time, so this
# one only hands the scenario to the test, and waits.
CLIENT = """
    name=$(basename "$MCP_CONFORMANCE_SCENARIO")
    mkfifo "$name.done"
    printf '%s\\n%s' "$1" "$MCP_CONFORMANCE_CONTEXT" > "$name.new" && mv "$name.new" "$name.job"
    read code < "$name.done"
    exit "$code"
"""
SUITES = {"auth": 14, "backcompat": 2, "draft": 3}
MUST_FAIL = {"resource-mismatch": "for another address", "scope-retry-limit": "needs a new login"}


def play(space, monkeypatch, name, url, context):
    """Runs a tasklet, and types each command that it asks for. Returns the last error, if any."""
    space.tasklet(using=["task"], mcp={"web": {"url": url}})
    flags, logins = [], 0
    if name == "basic-cimd":  # The client's id is the address of a document, which nobody fetches.
        flags = ["--client-id", "https://conformance-test.local/client-metadata.json"]
    back = ["--redirect-uri", f"http://127.0.0.1:{free_port()}/callback"]
    while (played := space.play({"test-tool": {}}, DONE)).run.status != "complete":
        command = re.search("`graph-nerve login (.*?)`", played.run.reason)
        if not command or (logins := logins + 1) > 2:
            return played.run.reason
        words = shlex.split(command[1])
        printed = log_in(space, *words, *flags, *(back if flags else []))
        if issuer := re.search(r"--issuer (\S+)", printed.err):
            monkeypatch.setenv("SECRET", context["client_secret"])
            client = "--client-id", context["client_id"], "--client-secret-env", "SECRET"
            printed = log_in(space, *words, "--issuer", issuer[1], *client, *back)
        if name == "2025-03-26-oauth-metadata-backcompat":  # Its metadata breaks RFC 8414.
            assert "add --skip-issuer-check" in printed.err
            printed = log_in(space, *words, "--skip-issuer-check")
        if printed.code:
            return printed.err
    return played.outputs[0] if played.errors[0] else ""


def test_the_conformance_scenarios_for_a_client_pass(space, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(program("node")).parent), prepend=os.pathsep)
    if not (suite := CHECKOUT / ".tools/mcp/node_modules/.bin/conformance").exists():
        unavailable("conformance is not installed: run `make mcp-servers`")
    space.write("client.sh", CLIENT)
    words = [suite, "client", "--command", "sh client.sh", "--timeout", "90000", "-o", "results"]
    with (space.folder / "log").open("w") as log:
        suites = [subprocess.Popen([*words, "--suite", n], stdout=log, stderr=log) for n in SUITES]
    errors = {}
    for _ in range(sum(SUITES.values())):
        job = until(lambda: next(space.folder.glob("*.job"), None), 60)
        url, _, context = job.read_text().partition("\n")
        job.unlink()
        errors[job.stem] = play(space, monkeypatch, job.stem, url, json.loads(context or "{}"))
        job.with_suffix(".done").write_text(f"{int(bool(errors[job.stem]))}\n")
    for one in suites:
        one.wait(30)
    faults = {}
    for name, error in errors.items():
        (file,) = space.folder.glob(f"results/**/{name}-2*/checks.json")
        checks = [one for one in json.loads(file.read_text()) if one["status"] != "INFO"]
        bad = [one["description"] for one in checks if one["status"] != "SUCCESS"]
        print(f"{name}: {len(checks) - len(bad)} of {len(checks)} checks {error}")
        if bad or not checks or (MUST_FAIL[name] not in error if name in MUST_FAIL else error):
            faults[name] = [error, *bad]
    assert faults == {}
