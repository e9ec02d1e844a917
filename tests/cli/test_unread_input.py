"""Piped input that nothing reads stops a run. An empty or silent stdin doesn't."""

import io
import os
import sys
from unittest import mock

import pytest

from graph_nerve.cli.main import run_command
from tests.support import DONE, MARK, action, listed

DIFF = b"diff --git a/a.py b/a.py\n+1/0\n"


def exit_code(space, stdin, *replies):
    words = ["run", "task.yml", "-G", space.script(*replies), "--fail-if", "false"]
    with mock.patch.object(sys, "stdin", stdin):
        return run_command(words)


@pytest.mark.parametrize("flags", [["--fail-if", "false"], [], ["-P", "Review this."]])
def test_input_that_nothing_reads_is_refused_before_anything_runs(space, flags):
    script = space.script({"mark": None}, DONE)
    printed = space.cli("run", space.tasklet(MARK), "-G", script, *flags, stdin=DIFF)
    assert (printed.code, listed(space)) == (2, {}) and "< /dev/null" in printed.err


def test_a_follow_up_message_refuses_it_too_and_a_plain_resume_does_not(space):
    space.play(DONE, DONE, tasklet=space.tasklet(), run_id="r")
    assert space.cli("resume", "r", "-P", "And this?", stdin=DIFF).code == 2
    assert space.cli("resume", "r", stdin=DIFF).code == 0


@pytest.mark.parametrize(("data", "code"), [(b"", 0), (b"\n", 0), (b"7", 2), (DIFF, 2)])
def test_a_pipe_that_stays_open_blocks_nothing(space, data, code):
    """https://github.com/expo/eas-cli/pull/4261: a CI agent's silent stdin hung the command."""
    space.tasklet()
    reading, writing = os.pipe()
    with os.fdopen(reading) as stdin, os.fdopen(writing, "wb", buffering=0) as writer:
        writer.write(data)
        assert exit_code(space, stdin, DONE) == code


def test_input_that_comes_late_does_not_let_the_gate_pass(space):
    space.tasklet(action("write", "sh -c 'echo late > pipe'"))
    os.mkfifo(space.folder / "pipe")
    with os.fdopen(os.open(space.folder / "pipe", os.O_RDWR)) as stdin:
        assert exit_code(space, stdin, {"write": None}, DONE) == 2


def test_the_file_of_a_shell_loop_is_left_to_that_loop(space):
    space.tasklet()
    with space.write("names", "ann\nbob\n").open("rb") as file:
        file.seek(4)
        stdin = io.TextIOWrapper(file)
        assert (exit_code(space, stdin, DONE), stdin.read()) == (0, "bob\n")


@pytest.mark.parametrize("data", [b"", b"\n", b" \r\n\n"])
def test_blank_input_is_no_input(space, data):
    printed = space.cli(space.tasklet(prompt="Review $STDIN"), "-G", space.script(DONE), stdin=data)
    assert printed.code == 2 and "empty" in printed.err
