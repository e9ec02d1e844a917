"""`ssh_agent`, against a real sshd with keys and settings of its own."""

import getpass
import os
import re
import shlex
import subprocess

import psutil
import pytest

from tests.live.servers import free_port, program
from tests.support import DONE

pytestmark = pytest.mark.live


@pytest.fixture(autouse=True)
def sshd(space, serve, monkeypatch):
    folder, port = space.folder, free_port()
    for key in ("host", "user"):
        words = [program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key]
        subprocess.run(words, check=True)
    space.write("known_hosts", f"[127.0.0.1]:{port} {space.read('host.pub')}")
    server = f"""
        ListenAddress 127.0.0.1:{port}
        HostKey "{folder}/host"
        AuthorizedKeysFile "{folder}/user.pub"
        AuthenticationMethods publickey
        PermitUserRC no
        PidFile none
        StrictModes no
        UsePAM yes
        SetEnv "HOME={folder}"
    """
    serve([program("sshd"), "-D", "-e", "-f", space.write("sshd_config", server)], port)
    client = f"""
        Port {port}
        IdentityFile "{folder}/user"
        IdentitiesOnly yes
        IdentityAgent none
        UserKnownHostsFile "{folder}/known_hosts"
        GlobalKnownHostsFile /dev/null
    """
    # ssh finds ~/.ssh by the password file, not by $HOME, so only -F keeps it away.
    ssh = shlex.join([program("ssh"), "-F", str(space.write("ssh_config", client))])
    space.write("bin/ssh", f'#!/bin/sh\nexec {ssh} "$@"\n').chmod(0o755)
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
    monkeypatch.delenv("SSH_CONNECTION", raising=False)
    return port


def play(space, *commands, yes=True):
    return space.play(
        *({"ssh": command} for command in commands),
        DONE,
        tasklet="ssh_agent",
        prompt="Look around.",
        yes=yes,
        variables={"SSH_USER_HOST_STRING": f"{getpass.getuser()}@127.0.0.1"},
    )


def test_commands_run_in_the_remote_shell(space, sshd):
    played = play(space, "echo $SSH_CONNECTION", "echo 'a  b' | tr a-z A-Z", "exit 7")
    assert played.run.status == "complete"
    assert played.outputs[0].endswith(f"127.0.0.1 {sshd}")
    assert played.outputs[1:3] == ["A  B", "[exit code 7]"]


def test_a_listed_command_runs_at_once_and_another_waits(space):
    backups = space.write("backups/monday", "kept").parent
    played = play(space, "df -h | head -n 6", f"rm -r {backups}", yes=False)
    assert played.errors == [None] and played.run.status == "paused" and backups.exists()


def test_a_payload_is_never_an_option_of_the_local_ssh(space):
    marker = space.folder / "ran-locally"
    payload = f"-oProxyCommand=touch {marker}"
    played = play(space, payload)
    assert not marker.exists()
    assert "[exit code 255]" not in played.outputs[0]  # It got as far as the remote shell.
    assert "[exit code" in played.outputs[0]

    # Without the tasklet's "--", the same payload does run here.
    subprocess.run(["ssh", "127.0.0.1", payload], stdin=subprocess.DEVNULL, timeout=30)
    assert marker.exists()


@pytest.mark.parametrize("attempt", range(int(os.environ.get("SSH_RUNS", "0"))))
def test_the_embedded_model_finds_the_process_with_the_most_ram(space, model_cache, attempt):
    """A benchmark of the model, at minutes a run: SSH_RUNS=5 runs it."""
    played = space.play(
        tasklet="ssh_agent",
        prompt="Which process is using the most RAM?",
        variables={"SSH_USER_HOST_STRING": f"{getpass.getuser()}@127.0.0.1"},
        deny_all=True,
        max_iterations=8,
        max_output_tokens=400,
    )
    largest = max(
        psutil.process_iter(["name", "memory_info"]), key=lambda p: p.info["memory_info"].rss
    )
    print(
        [e.args for e in played.of("action_started")],
        played.outputs,
        played.run.result,
        played.run.usage.seconds,
    )
    assert played.run.status == "complete"
    # The engine also uses the most CPU, so a ranking by that would name it by chance.
    assert any(re.search("mem|rss", str(call.args)) for call in played.of("action_started"))
    assert largest.info["name"] in played.run.result or str(largest.pid) in played.run.result
