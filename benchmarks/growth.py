"""How CPU time grows when the job is ten times the size: growth.py [START OF A ROW'S NAME ...].

The model is a script and the actions do nothing, so the time is all graph-nerve's. Each figure
is the least of a few tries, each in a new store.
"""

import argparse
import contextlib
import gc
import io
import json
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import graph_nerve
from graph_nerve.cli.main import run_command
from graph_nerve.runs.conversation import open_conversation
from graph_nerve.runs.options import Options
from graph_nerve.store.runs import open_store

TASKLET = {
    "system_prompt": "You help.",
    "prompt": "Do it.",
    "using": ["task"],
    "tool_box": [{"tools": [{"name": "send", "args": {"value": "x"}, "confirm": True}]}],
}
DONE = {"task_complete": "done"}
TIMED_TURNS = 10


def cpu_seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def write(name, content):
    Path(name).write_text(json.dumps(content))
    return Path(name).absolute()


def script(replies):
    return f"replay://{write('script.yml', replies)}"


def chat(turns):
    """Returns the median time of the last turns, and that of reopening the chat for one more."""
    tasklet = graph_nerve.load(write("task.yml", TASKLET))
    options = Options.of({"generator": script([f"Reply {n}." for n in range(turns + 1)])})
    with open_conversation(tasklet, "chat", options) as conversation:
        times = [cpu_seconds(partial(conversation.send, f"Message {n}.")) for n in range(turns)]

    def reopen():
        with open_conversation(None, "chat", options) as conversation:
            assert conversation.send("One more.").result == f"Reply {turns}."

    return statistics.median(times[-TIMED_TURNS:]), cpu_seconds(reopen)


def answer_all(stage, replies, count):
    """Times a workflow of one stage, whose `count` calls each wait for an answer."""
    write("work.yml", TASKLET)
    flow = write("flow.yml", {"limits": {"steps": 0}, "tasks": {"work": stage}})
    generator, asked = script(replies), []

    def ask(request):
        asked.append(request.key)
        return True

    def run():
        assert graph_nerve.run(flow, generator=generator, ask=ask).status == "complete"

    seconds = cpu_seconds(run)
    assert len(asked) == count
    return [seconds]


def send(number):
    return {"send": {"value": str(number)}}


def in_a_stage(count):
    return answer_all({}, [*map(send, range(count)), DONE], count)


def in_rounds(count):
    stage = {"until": f"round == {count}", "max_rounds": count}
    return answer_all(stage, [[send(0), DONE]] * count, count)


def in_items(count, at_once):
    stage = {"for_each": f"range({count})", "max_parallel": at_once}
    return answer_all(stage, [[send(0), DONE]] * count, count)


def listing(count):
    """Times `graph-nerve runs` on copies of one run's row."""
    graph_nerve.run(write("task.yml", TASKLET), generator=script([DONE]), run_id="first")
    columns = "recipe, summary, status, tasklet"
    copy = f"INSERT INTO runs (id, created, {columns})"
    copy += f" SELECT ?, created + ?, {columns} FROM runs WHERE id = 'first'"
    with open_store() as store, store.database.transaction():
        for number in range(1, count):
            store.database.execute(copy, [f"copy-{number}", number])
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return [statistics.median(cpu_seconds(lambda: run_command(["runs"])) for _ in range(9))]


# A measure, its smaller size, and the name and the aim of each figure that it returns.
MEASURES = [
    (chat, 50, {"a chat's new turn": 1.5, "reopening a chat": 12}),
    (in_a_stage, 20, {"approvals in a stage": 12}),
    (partial(in_items, at_once=1), 20, {"approvals in items, one at a time": 12}),
    (partial(in_items, at_once=8), 20, {"approvals in items, 8 at once": 12}),
    (in_rounds, 10, {"approvals in a loop's rounds": 12}),
    (listing, 2000, {"listing runs": 1.5}),
]


def in_new_store(measure, size):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["GRAPH_NERVE_HOME"] = str(Path(folder, "home"))
        gc.collect()
        return measure(size)


def least_of(tries, measure, size):
    figures = [in_new_store(measure, size) for _ in range(tries)]
    return [min(column) for column in zip(*figures, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", default=[""])
    parser.add_argument("--tries", type=int, default=3)
    arguments = parser.parse_args()
    os.environ.pop("GRAPH_NERVE_DB", None)
    print("| | sizes | CPU, small | CPU, large | ratio | aim |\n|---|---|---|---|---|---|")
    for measure, size, aims in MEASURES:
        if not any(name.startswith(tuple(arguments.only)) for name in aims):
            continue
        in_new_store(measure, 2)  # Imports and caches are no part of the job.
        gc.freeze()
        smaller = least_of(arguments.tries, measure, size)
        larger = least_of(arguments.tries, measure, 10 * size)
        for (name, aim), small, large in zip(aims.items(), smaller, larger, strict=True):
            times = f"{1000 * small:,.1f} ms | {1000 * large:,.1f} ms | {large / small:.1f}"
            print(f"| {name} | {size:,}, {10 * size:,} | {times} | {aim} |", flush=True)


if __name__ == "__main__":
    main()
