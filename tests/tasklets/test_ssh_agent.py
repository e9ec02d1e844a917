"""What the shipped `ssh_agent` asks about. Its `ssh` is a script that connects to nothing."""

import os

import pytest

from tests.support import DONE, action


def play(space, monkeypatch, command):
    space.write("bin/ssh", "#!/bin/sh\necho sent\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(space.folder / "bin"), prepend=os.pathsep)
    options = {"prompt": "Look.", "variables": {"SSH_USER_HOST_STRING": "me@127.0.0.1"}}
    return space.play({"ssh": command}, DONE, tasklet="ssh_agent", **options)


@pytest.mark.parametrize(
    "command",
    ["uptime", "df -h|sort -h | head", "ps -eo pid,comm,%cpu --sort=-%cpu | head -n 6"],
)
def test_a_listed_command_runs_unasked(space, monkeypatch, command):
    assert play(space, monkeypatch, command).outputs[0] == "sent"


@pytest.mark.parametrize(
    "command",
    [
        "rm -r backups",
        "ps; rm -r backups",
        "ps\nrm -r backups",
        "ps || rm -r backups",
        "ps | xargs rm",
        "ps $(rm -r backups)",
        "ps '| ps ' | sh",
        "df > backups",
        "df | sort -o backups",
        "df | head -n 6 .env",
        "psql",
    ],
)
def test_any_other_command_waits_for_approval(space, monkeypatch, command):
    played = play(space, monkeypatch, command)
    assert played.run.status == "paused" and not played.outputs


def test_an_allow_list_that_guards_nothing_is_refused(space):
    space.tasklet(action("remote", "echo", "ps", allow=["ps"]))
    printed = space.cli("check", "task.yml")
    assert printed.code == 2 and "confirm: true" in printed.out + printed.err
