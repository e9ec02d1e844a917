"""Runs model-written tasks on the embedded model, and prints each run and the totals."""

import argparse
import contextlib
import hashlib
import re
import shelve
import tempfile
import time
from collections import Counter
from importlib import import_module
from pathlib import Path
from unittest import mock

import bare
from task import EFFECTS

import graph_nerve
from graph_nerve.graph.think import assist
from graph_nerve.models.model import Model
from graph_nerve.views.event_lines import format_event

CLOCK = re.compile(r"\d\d:\d\d:\d\d.*")
LIMITS = {"max_iterations": 10, "max_output_tokens": 400}
RULES = ("no_pager", "few_actions", "after_failure", "after_text")
SYSTEM = "You are a helpful assistant."


@contextlib.contextmanager
def scratch_folder(files):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for file, text in files.items():
            Path(file).write_text(text)
        EFFECTS.clear()
        yield


def attempt_bare(task, files):
    with scratch_folder(files):
        answer, lines = bare.run(SYSTEM, task, **LIMITS)
    # It has no way to give up, so any answer with no effect passes a task that can't be done.
    status = "limit" if answer is None else "impossible" if task.answer is None else "complete"
    return task.verdict(status, answer or ""), lines


def attempt(task, files, keys):
    tasklet, lines = graph_nerve.loads("\n".join([f"system_prompt: {SYSTEM}", *keys])), []
    with scratch_folder(files):
        graph = graph_nerve.compile(tasklet, tools=task.tools, generator=bare.MODEL, **LIMITS)
        for kind, part in graph.stream({"prompt": task.prompt}, stream_mode=["custom", "values"]):
            if kind == "custom":
                lines += [text for _, text in format_event(part)]
            else:
                state = part
    lines.append(f"{state['status']}: {state['result']}")
    return task.verdict(state["status"], str(state["result"])), lines


def reuse_replies(file):
    """At temperature 0 the variants of an ablation share most requests, so each is sent once."""
    send = Model.send

    def send_once(model, request, *others):
        said = [(CLOCK.sub("", m.text), getattr(m, "tool_calls", ())) for m in request.messages]
        said = [(text, [(call["name"], call["args"]) for call in calls]) for text, calls in said]
        key = hashlib.sha256(repr((said, request.tools, request.must_call)).encode()).hexdigest()
        with shelve.open(file) as replies:
            if key not in replies:
                replies[key] = send(model, request, *others)
            return replies[key]

    Model.send = send_once


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=["practice", "unseen"])
    parser.add_argument("names", nargs="*", help="only these tasks")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="only every Nth task")
    parser.add_argument("--bare", action="store_true", help="a bare loop, with no graph-nerve")
    parser.add_argument("--keys", nargs="+", default=[], help="such as 'ends_on: text'")
    parser.add_argument("--without", nargs="+", default=[], choices=RULES, metavar="RULE")
    parser.add_argument("--replies", metavar="FILE", help="keep replies here, for an ablation")
    arguments = parser.parse_args()
    for rule in arguments.without:
        mock.patch.object(assist, rule, lambda agent, state, prompt, requester: prompt).start()
    if arguments.replies:
        reuse_replies(arguments.replies)
    source, totals = import_module(arguments.set), Counter()
    names = arguments.names or [*source.TASKS][:: arguments.every]
    for name in names:
        started = time.monotonic()
        given = source.TASKS[name], source.FILES
        verdict, lines = attempt_bare(*given) if arguments.bare else attempt(*given, arguments.keys)
        totals.update(verdict)
        marks = ", ".join(mark for mark in verdict if verdict[mark]) or "failed"
        print(
            f"{name}: {marks}, {time.monotonic() - started:.0f} s", *lines, sep="\n    ", flush=True
        )
    print(f"of {len(names)}:", ", ".join(f"{mark} {int(n)}" for mark, n in totals.items()))


if __name__ == "__main__":
    main()
