"""What the model is sent of a step with several calls."""

import re

import pytest

from tests.support import DONE, action


def test_a_step_has_one_clock_line(space):
    space.tasklet(action("say", payload="x", read_only=True))
    calls = [{"say": "a"}, {"say": "b"}, {"add_plan_step": "c"}, {"say": "d"}]
    last = space.play(calls, calls[:2], DONE).requests[-1]
    results = [message["content"] for message in last.messages if message["role"] == "tool"]
    assert ["[clock:" in text for text in results] == [False, False, False, True, False, True]


def test_the_clock_line_is_that_of_the_call_that_ended_last(space):
    space.tasklet(action("nap", "sleep", "1", read_only=True))
    last = space.play([{"nap": "1.6"}, {"nap": "0"}], DONE).requests[-1]
    assert int(re.search(r"(\d+) s into the run", last.messages[-1]["content"])[1]) >= 2


def test_repeated_steps_of_several_calls_are_still_a_loop(space):
    space.tasklet(action("say", payload="x"))
    played = space.play(*[[{"say": "a"}, {"say": "b"}]] * 6)
    assert played.run.status == "stuck"
    assert "You keep repeating" in str(played.requests[-1])


def write_files(space, count, lines):
    texts = [
        "\n".join(f"KEY_{number}_{line}=10.0.{number}.{line}" for line in range(lines))
        for number in range(count)
    ]
    for number, text in enumerate(texts):
        space.write(f"f{number}.conf", text)
    return texts, [{"read_file": f"f{number}.conf"} for number in range(count)]


@pytest.mark.parametrize("call_format", ["native", "json", "xml"])
def test_results_that_do_not_fit_together_are_whole_or_deferred(space, call_format):
    """https://github.com/vybestack/llxprt-code/issues/1301"""
    space.tasklet(using=["filesystem", "task", "time"])
    texts, reads = write_files(space, 16, 32)
    played = space.play(reads, DONE, context_window=8192, call_format=call_format)
    sent = "\n".join(message["content"] for message in played.requests[-1].messages)
    deferred = re.findall(r"deferred: read_output with id 1\.(\d+) ", sent)
    whole = [number for number, text in enumerate(texts, 1) if text in sent]
    assert whole and deferred
    assert sorted([*whole, *map(int, deferred)]) == [*range(1, 17)]
    assert "left out" not in sent and sent.count("[clock:") == 1


def test_a_tasklet_without_namespaces_gets_read_output_once_a_result_is_deferred(space):
    space.tasklet(action("count", "seq", "1"), using=[], ends_on="text")
    calls = [{"count": str(last)} for last in range(200, 216)]
    first, second = space.play(calls, "done", context_window=8192).requests
    assert "read_output" not in str(first.tools)
    assert "read_output" in str(second.tools) and "deferred" in str(second)


@pytest.mark.parametrize(
    ("look", "is_written"),
    [
        ({"read_output": {"id": "1.1"}}, False),
        ({"read_output": {"id": "1.16", "offset": 50}}, False),
        ({"read_output": {"id": "1.16"}}, True),
        ({"read_file": "f15.conf"}, True),
    ],
)
def test_a_deferred_read_allows_an_overwrite_only_once_it_is_shown(space, look, is_written):
    space.tasklet(using=["filesystem", "task"])
    texts, reads = write_files(space, 16, 32)
    write = {"write_file": {"path": "f15.conf", "text": "new"}}
    played = space.play(reads, look, write, DONE, context_window=8192, yes=True)
    assert "deferred: read_output with id 1.16 " in str(played.requests[1])
    assert space.read("f15.conf") == ("new" if is_written else texts[15])
    assert ("id 1.16 and offset 0" in str(played.requests[-1])) != is_written


def test_a_sub_agent_is_cut_and_opens_a_deferred_result_by_its_own_id(space):
    space.tasklet(action("ask", tasklet="child.yml"))
    space.tasklet(file="child.yml", using=["filesystem", "task"], prompt="Read for $STDIN")
    texts, reads = write_files(space, 16, 32)
    look = {"read_output": {"id": "1.16"}}
    played = space.play({"ask": "me"}, reads, look, DONE, DONE, context_window=8192)
    *_, deferred, opened, parent = played.requests
    assert "deferred: read_output with id 1.16 " in str(deferred)
    assert texts[15] in opened.messages[-1]["content"]
    assert "1.1 read_file f0.conf: ok" in str(opened)
    assert "f0.conf" not in str(parent)
