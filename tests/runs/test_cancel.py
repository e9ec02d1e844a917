"""Cancelling or stopping a run."""

import signal
import subprocess
import sys

import pytest

import graph_nerve
from tests.support import DONE, HANG, action, is_gone, listed, notes, status, until


@pytest.mark.usefixtures("database")
def test_a_running_run_is_cancelled(space, hanging):
    process, command = hanging
    assert space.cli("cancel", "r").code == 0
    assert (status(space), process.wait(30)) == ("cancelled", 130) and is_gone(command)
    assert space.cli("resume", "r").code == 0
    finished = space.cli("cancel", "r")
    assert (finished.code, status(space)) == (1, "complete") and "complete" in finished.err


@pytest.mark.usefixtures("database")
def test_cancelling_withdraws_a_pending_approval(space):
    space.tasklet(action("book", "touch booked", confirm=True))
    space.play({"book": ""}, DONE, run_id="r")
    assert space.cli("cancel", "r").code == 0
    assert "waits for no approval" in space.cli("resume", "r", "--approve").err


def test_cancel_ends_a_run_in_another_process(space):
    process = space.spawn(space.tasklet(HANG), "-G", space.script({"hang": None}), "--run-id", "r")
    until((space.folder / "pid").exists)
    assert (graph_nerve.cancel("r").status, process.wait(20)) == ("cancelled", 130)


@pytest.mark.parametrize("how", ["cancel", "interrupt"])
@pytest.mark.usefixtures("worker")
def test_stopping_a_run_stops_every_branch(space, how):
    hang = {"tool": ["sh", "-c", "echo $$$$ >> notes; exec sleep 60"], "needs": []}
    tasks = {"each": hang | {"for_each": "range(9)", "max_parallel": 2}, "other": hang}
    process = space.spawn(space.write("flow.yml", {"tasks": tasks}), "--run-id", "w")
    until(lambda: len(notes(space)) == 3)
    space.cli("cancel", "w") if how == "cancel" else process.send_signal(2)
    process.communicate(timeout=20)
    assert (process.returncode, list(map(is_gone, notes(space)))) == (130, [True] * 3)


SIGNAL_A_THREAD = """
import signal, threading, time
from pathlib import Path
from graph_nerve.cli.main import main

def take_signal():
    while not (number := Path("signal").read_text()):
        time.sleep(0.02)
    signal.pthread_kill(threading.get_ident(), int(number))

threading.Thread(target=take_signal, daemon=True).start()
main()
"""


@pytest.mark.parametrize("kind", ["workflow", "batch"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("taker", ["main", "another thread"])
def test_a_signal_stops_every_branch_quietly(space, kind, number, taker):
    hang = ["sh", "-c", "echo $$$$ >> notes; exec sleep 60"]
    if kind == "workflow":
        items = {"tool": hang, "for_each": [*"abcdef"], "max_parallel": 2, "needs": []}
        tasks = {"items": items, "beside": {"tool": hang, "needs": []}}
        words = [space.write("flow.yml", {"tasks": tasks})]
    else:
        rows = space.write("rows.csv", "word\na\nb\nc\nd\ne\n")
        file = space.tasklet(action("hang", hang), prompt="Do $WORD.")
        words = [file, "--each", rows, "--concurrency", "3"]
    words += ["-G", space.script({"hang": None})]
    space.write("signal", "")
    pipes = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    if taker == "main":
        process = space.spawn("run", *words)
    else:
        process = subprocess.Popen([sys.executable, "-c", SIGNAL_A_THREAD, "run", *words], **pipes)
    with process:
        try:
            until(lambda: len(notes(space)) == 3)
            process.send_signal(number) if taker == "main" else space.write("signal", f"{number:d}")
            errors = process.communicate(timeout=15)[1]
        finally:
            process.kill()
    assert process.returncode == 128 + number and "Traceback" not in errors, errors
    assert [is_gone(pid) for pid in notes(space)] == [True] * 3
    assert set(listed(space).values()) == {"interrupted"}
