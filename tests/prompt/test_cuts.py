"""What outlasts a cut. The fake model answers from its request alone."""

import re

import pytest
from langchain_core.messages import AIMessage, HumanMessage

import graph_nerve
from tests.support import END, action, echo, report
from tests.support.server import error

RULE = "Audit every conf file. NEVER touch f9.conf."
LOOK = action("look", "sh -c 'echo seen-$0; yes setting is fine | head -60'", "x")
ECHO = action("echo", payload="text")


def auditor(files, notes="Nothing odd."):
    """Looks at the first file that its request shows no call for."""

    def reply(request):
        if "<steps>" in request.text:
            return notes(request) if callable(notes) else notes
        done = set(re.findall(r"(?:seen-|look )f(\d+)\.conf", request.text))
        left = [number for number in range(files) if str(number) not in done]
        return {"look": {"payload": f"f{left[0]}.conf"}} if left else END

    return [reply] * 200


def steps_of(server):
    return [request for request in server.requests if "<steps>" not in request.text]


def chat(space, server, *messages, **options):
    graph = graph_nerve.compile("task.yml", generator=server.generator(), **options)
    turns = [part for text in messages for part in (HumanMessage(text), AIMessage("Right."))]
    return graph.invoke({"messages": turns[:-1]})


def test_the_users_words_outlast_cuts_in_order_with_the_latest_in_hand(space, server):
    """https://github.com/anthropics/claude-code/issues/9796: it took up an old request again."""
    space.tasklet(LOOK, using=["task"])
    server.script("Hello.", END, "Shall I?", END)
    space.play(END, run_id="r", prompt="Hi")
    graph_nerve.resume("r", prompt=RULE, generator=server.generator())
    graph_nerve.resume("r", prompt="Only the conf files.")
    server.script(*auditor(14))
    graph_nerve.resume("r", prompt="Yes, go on.", context_window=4096)
    system = server.requests[-1].messages[0]["content"]
    assert re.search(rf"\] Hi\n.*{RULE}\n.*Only the conf.*\n.*in hand.*Yes, go on\.", system)


@pytest.mark.parametrize("notes", ["Nothing odd.", error(400, "no")], ids=["notes", "refused"])
def test_an_audit_knows_its_place_after_many_cuts(space, server, notes):
    """https://github.com/anomalyco/opencode/issues/41358: earlier steps were done again."""
    space.tasklet(LOOK, using=["task"])
    server.script(*auditor(40, notes))
    played = space.play(generator=server.generator(), context_window=8192)
    assert (played.run.status, played.run.steps) == ("complete", 41)
    assert len(played.of("history_cut")) > 2
    assert "1.1 look f0.conf: ok" in server.requests[-1].text


def test_the_notes_request_has_the_authors_rules_and_all_that_is_dropped(space, server):
    """https://github.com/anomalyco/opencode/issues/16960: it had an empty system prompt."""
    space.write("AGENTS.md", "Ports matter most.")
    space.tasklet(LOOK, using=["task"], guidance=["Quote ports."], context_files=["AGENTS.md"])
    server.script(*auditor(13))
    space.play(generator=server.generator(), pause_after=12, run_id="r")
    graph_nerve.resume("r", context_window=2500, pause_after=1)
    asked = [request.text for request in server.requests if "<steps>" in request.text]
    assert len(asked) > 1
    for rule in ("You help.", "Quote ports.", "Ports matter most."):
        assert all(rule in text for text in asked)
    assert "".join(asked).count("setting is fine") == 11 * 60


def test_a_clipped_briefing_says_how_to_get_it_whole(space, server):
    """https://github.com/sonichi/sutando/issues/2772: a preview was taken for the whole file."""
    space.write("AGENTS.md", "Be kind.\n" * 300 + "The code is 7391.\n" + "Be fair.\n" * 300)
    space.tasklet(using=["task"], context_files=["AGENTS.md"])

    def search(request):
        name = re.search(r"read_output with id (\w+)", request.text)[1]
        return {"read_output": {"id": name, "search": "the code"}}

    server.script(search, END)
    assert "7391" in space.play(generator=server.generator(), context_window=4096).outputs[0]


def test_an_answer_to_a_question_outlasts_a_cut(space, server):
    """https://github.com/anthropics/claude-code/issues/24792: it asked again for what it knew."""
    space.tasklet(LOOK, using=["task", "user"])
    server.script({"ask_user": {"question": "Which database?"}}, *auditor(4))
    space.play(generator=server.generator(), window=2, run_id="r")
    graph_nerve.resume("r", prompt="The one in Docker.")
    assert re.search(r"Which database\?.*The one in Docker\.", server.requests[-1].text)


def test_a_huge_message_is_shortened_before_a_rule_is_dropped(space, server):
    space.tasklet(LOOK, using=["task"])
    server.script(*auditor(8))
    chat(space, server, "Hi", RULE, "A log. " + "all is well " * 400, "Go.", context_window=4096)
    system = server.requests[-1].messages[0]["content"]
    assert RULE in system and "A log." in system and "read_output with id m5" in system


def test_a_long_chat_with_no_actions_can_find_a_message_that_moved_out(space, server):
    space.tasklet(using=[])

    def reply(request):
        if "<steps>" in request.text:
            return "Small talk."
        if found := re.search(r"locker is (\d+)", request.text):
            return found[1]
        assert "read_output with id user" in request.text
        return {"read_output": {"search": "LOCKER"}}

    server.script(*[reply] * 40)
    said = [f"This is remark {number} on the weather." for number in range(200)]
    said[100] = "My locker is 4471."
    state = chat(space, server, *said, "Which locker?", context_window=4096)
    assert state["result"] == "4471" and len(steps_of(server)) == 2


def test_read_output_opens_and_searches_what_was_cut(space):
    space.tasklet(ECHO, action("count", "seq 20000"), using=["task"])
    reads = [{"id": "1.1"}, {"id": "m1"}, {"id": "calls"}, {"search": "12345"}, {"id": "9.9"}]
    calls = [{"read_output": args} for args in reads]
    played = space.play(echo("apple"), {"count": None}, *calls, END, window=2)
    output, message, listed, found, unknown = played.outputs[2:7]
    assert output.startswith("apple") and message.startswith("Do it.")
    assert listed.startswith("1.1 echo apple: ok\n2.1 count: ok")
    assert "12344 12345 12346" in found and "calls" in unknown
    assert played.run.status == "complete"  # The notes took none of the script's replies.


@pytest.mark.parametrize("keys", [{}, {"compaction": "summary"}])
def test_a_recording_with_notes_replays_and_the_views_tell_of_its_cuts(space, server, keys):
    space.tasklet(LOOK, using=["task"], **keys)
    server.script(*auditor(5))
    run = ("run", "task.yml", "--window", "2", "-G")
    assert space.cli(*run, server.generator(), "--record-to", "r.jsonl", "--run-id", "r").code == 0
    assert "Nothing odd." in space.read("r.jsonl")
    assert space.play(generator="replay://r.jsonl", window=2).run.steps == 6
    assert "kept a list of 4 calls" in space.cli("show", "r").out
    assert "kept a list of 4 calls" in report(space, "r")
