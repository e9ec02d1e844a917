"""Every request fits the context window."""

import re
import time
from dataclasses import replace
from itertools import pairwise

import psutil
import pytest

from graph_nerve.core.text import count_tokens
from tests.support import DONE, action


@pytest.mark.parametrize("call_format", ["native", "json", "xml"])
def test_history_is_cut_rarely_and_never_the_task_or_the_memories(space, call_format):
    space.tasklet(action("say", payload="x"), using=["memory", "task"])
    steps = [{"say": f"line {number} " + "word " * 30} for number in range(60)]
    saved = {"save_memory": {"key": "port", "text": "5432"}}
    requests = space.play(
        saved, *steps, DONE, context_window=4000, call_format=call_format
    ).requests
    # A reply schema goes to the sampler, not into the prompt.
    assert all(count_tokens(str(replace(one, reply_schema={}))) < 3000 for one in requests)
    assert all(request.messages[0]["content"] == "Do it." for request in requests)
    assert all(request.messages[1]["role"] == "assistant" for request in requests[1:])
    assert 0 < sum(len(b.messages) < len(a.messages) for a, b in pairwise(requests)) < 15
    assert "- port: 5432" in requests[-1].system


def test_huge_replies_and_memories_still_fit(space):
    space.tasklet(action("say", payload="x"), using=["memory", "task"])
    saves = [{"save_memory": {"key": f"k{n}", "text": "9" * 20_000}} for n in range(3)]
    many = [{"say": f"{n} " + "7" * 5000} for n in range(8)]
    played = space.play(*saves, many, DONE, context_window=4000)
    assert played.run.status == "complete"
    assert all(count_tokens(str(request)) < 3000 for request in played.requests)
    assert "recall_memory: k2, k1, k0" in played.requests[-1].system


def test_a_task_that_can_never_fit_is_explained(space):
    space.tasklet(system_prompt="word " * 5000)
    run = space.play(DONE, context_window=2000).run
    assert run.status == "failed"
    assert "raise --context-window" in run.reason


def test_window_keeps_the_last_steps_or_only_the_last_outputs(space):
    space.tasklet(action("upper", "sh -c 'echo OUT$0'", "x"))
    steps = [{"upper": str(number)} for number in range(7)]
    assert max(len(r.messages) for r in space.play(*steps, DONE, window=4).requests) == 1 + 2 * 4
    last = str(space.play(*steps, DONE, window="summary").requests[-1])
    assert re.findall(r"OUT\d", last) == ["OUT4", "OUT5", "OUT6"]
    assert last.count('upper {"payload"') == 7


def test_the_model_can_read_what_was_cut_from_a_long_output(space):
    space.tasklet(action("count", "seq 100000"))
    played = space.play({"count": None}, DONE)
    head, name, offset = re.match(
        r"(?s)(.*)\n\[.*id (\w+) and offset (\d+)", played.outputs[0]
    ).groups()
    assert played.outputs[0].endswith("99999\n100000")
    assert "read_output" in str(played.requests[1].tools)
    page = space.play({"count": None}, {"read_output": {"id": name, "offset": offset}}, DONE)
    whole = "\n".join(map(str, range(1, 100_001)))
    assert whole.startswith(head + page.outputs[1].rpartition("\n[more at offset")[0])


def test_200_mb_of_output_costs_little_memory_and_disk(space):
    space.tasklet(action("flood", "sh -c 'yes 0123456789 | head -c 200000000'"))
    process, peak = space.spawn("task.yml", "-G", space.script({"flood": None}, DONE), cold=True), 0
    while process.poll() is None:
        peak = max(peak, psutil.Process(process.pid).memory_info().rss)
        time.sleep(0.01)
    assert process.communicate()[0] == "done\n"
    assert 0 < peak < 250e6
    assert sum(file.stat().st_size for file in (space.folder.parent / "home").glob("runs*")) < 3e6
