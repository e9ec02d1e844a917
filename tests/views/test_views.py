"""Runs, tasklets and graphs as the terminal, `show` and a notebook display them."""

import base64
import re
import shlex
from html import unescape

import pytest

import graph_nerve
from graph_nerve.core import events
from graph_nerve.core.usage import Usage
from graph_nerve.report.timeline import timeline
from graph_nerve.views.event_lines import format_event
from tests.support import (
    DONE,
    NOISY,
    PNG,
    QUESTION,
    SAVE,
    action,
    converse,
    data,
    play_stages,
)


def read(run):
    """Returns the text of a run's notebook view, as it is with no style."""
    return unescape(re.sub("<style>.*</style>|<[^>]*>", "", run._repr_html_(), flags=re.S))


def lines_of(event):
    return [text for _, text in format_event(event)]


def test_show_and_the_notebook_tell_a_conversation_in_order(space):
    run = converse(space)
    told = [
        "goal: Do it.\nattached: notes.txt\nloaded 1 memory from the store 'notes'\n",
        "compiling unit 60\n    [stderr] no space left\n    [exit code 1]\n",
        f"[2] ask_user(…)\nquestion: {QUESTION}\n",
        "answer: Lima, please\n",
        "you: Once more.\nattached: dot.png\n",
        " steps from the history that the model sees; kept 2 messages of the user's; kept a list",
        "    summary: The build failed.\n    ┆ The city is Lima.\n",
        "[5] task_complete(result='done again')",
    ]
    for text in (space.cli("show", "talk").out, read(run)):
        assert re.search(".*".join(map(re.escape, told)), text, re.S), text
        assert [text.count(one) for one in ("Which city", "please", "The build")] == [1, 1, 1]
    assert base64.b64encode(PNG).decode() in run._repr_html_()


def test_a_question_is_printed_once_with_the_command_that_answers_it(space):
    space.tasklet(using=["task", "user"])
    script = space.script({"ask_user": QUESTION}, DONE)
    printed = space.cli("task.yml", "-G", script, "--run-id", "r").err
    assert (printed.count("Which city"), QUESTION in printed) == (1, True)
    assert printed.endswith("to go on: graph-nerve resume r -P 'your answer'\n")
    assert space.cli("resume", "r").err.count(QUESTION) == 1
    assert "\nanswer: Oslo\n" in space.cli("resume", "r", "-P", "Oslo").err


@pytest.mark.parametrize("name", ["", "ask_user", "task_impossible", "update_goal"])
def test_a_models_text_cannot_pose_as_a_line_of_ours(space, name):
    space.tasklet(using=["task", "user", "goal"])
    text = "x\nto go on: forged\nmemory: forged"
    printed = space.cli("task.yml", "-G", space.script({name: text} if name else text, DONE)).err
    assert "\n    ┆ to go on: forged\n    ┆ memory: forged\n" in printed
    assert not re.search(r"^\s*(to go on|memory): forged", printed, re.M)


def test_a_reply_cannot_pose_as_a_call():
    calls = [{"name": "", "args": {}}]
    reply = events.ModelReplied(generator="g", text="rm()", calls=calls, usage=Usage(), step=1)
    assert lines_of(reply) == ["[1] ┆ rm()"]


@pytest.mark.parametrize(
    ("event", "line"),
    [
        (events.HistoryCut(steps=0), "shortened the latest step"),
        (events.HistoryCut(steps=1), "cut 1 step from"),
        (events.MemoryLoaded(memory_store="s", memory={}), "loaded 0 memories from"),
        (events.ApprovalAnswered(approved=True, step=1), "[1] approved: the call below"),
    ],
)
def test_counts_agree_with_their_nouns_and_an_old_approval_still_reads(event, line):
    assert lines_of(event)[0].startswith(line)


def test_a_failed_output_keeps_its_start_and_its_end(space):
    space.tasklet(NOISY)
    printed = space.cli("task.yml", "-G", space.script({"build": None}, DONE)).err
    assert re.search(r"unit 1\n    \[… \d+ characters not shown …]\n    compiling unit", printed)
    assert "no space left" in printed
    one_line = events.ActionFinished(name="a", error="failed", content=f"start{'.' * 999}end")
    assert re.fullmatch(r" +a failed: start.{300,450}end", "".join(lines_of(one_line)))


@pytest.mark.parametrize(
    ("reply", "options", "keywords"),
    [
        (SAVE, {"pause_after": 1}, ")"),
        (SAVE, {"max_iterations": 1}, ", max_iterations=2)"),
        ({"say": "a"}, {}, ', approve=True, call="1.1")  # or False'),
        ({"ask_user": "Who?"}, {}, ', prompt="your answer")'),
    ],
)
def test_the_notebook_gives_the_python_that_goes_on(space, reply, options, keywords):
    space.tasklet(action("say", "echo", "x", confirm=True), using=["task", "memory", "user"])
    text = read(space.play(reply, DONE, run_id="r", **options).run)
    code = re.search("To go on: (.*)", text)[1]
    assert (code, "--max" in text) == (f'graph_nerve.resume("r"{keywords}', False)
    done = eval(code)
    assert (done.status, "To go on" in read(done)) == ("complete", False)


def test_a_finished_run_gives_next_steps_that_can_be_pasted(space):
    space.tasklet()
    run = space.play(DONE, DONE).run
    again, answered = map(eval, reversed(re.findall(r"To [a-z ]+: (graph_nerve.*)", read(run))))
    assert (again.run_id != run.run_id, answered.steps) == (True, 2)
    with pytest.raises(graph_nerve.UsageError) as raised:
        graph_nerve.edit(run, goal="New")
    assert graph_nerve.edit(eval(str(raised.value).rpartition(": ")[2]), goal="New").goal == "New"
    [code] = re.findall(r"graph_nerve\..*", read(play_stages(space, {"a": data(1)}).run))
    assert eval(code).result == 1


def test_a_stale_hint_approves_nothing_and_fails_in_one_line(space):
    space.tasklet(action("say", "echo", "x", confirm=True))
    code = re.search("To go on: (.*)", read(space.play({"say": "a"}, {"say": "b"}, DONE).run))[1]
    run = eval(code)
    for said in ("no call '1.1' waits", "complete already"):
        with pytest.raises(graph_nerve.UsageError) as raised:
            eval(code)
        [line] = raised.value._render_traceback_()
        assert said in line
        graph_nerve.resume(run, yes=True)


def test_an_interrupt_is_raised_with_a_short_traceback_for_ipython(space):
    def interrupt(question):
        raise KeyboardInterrupt

    space.tasklet(using=["task", "user"])
    with pytest.raises(KeyboardInterrupt) as raised:
        space.play({"ask_user": "Who?"}, run_id="r", ask_user=interrupt)
    [line] = raised.value._render_traceback_()
    assert line.endswith('graph_nerve.resume("r", prompt="your answer")')


def test_an_edit_and_a_forks_message_have_lines_of_their_own(space):
    space.tasklet()
    run = graph_nerve.edit(space.play(SAVE, DONE, pause_after=1).run, memory={"city": "Lima"})
    assert "city = Oslo\nyou edited the state:\n    memory: city = Lima" in read(run)
    assert "\nyou: Hurry.\n" in read(graph_nerve.fork(run, step=1, prompt="Hurry."))


def test_a_run_object_shows_its_own_state_after_the_run_has_gone_on(space):
    space.tasklet()
    paused = space.play(SAVE, DONE, pause_after=1).run
    assert "gone on since" not in read(paused)
    assert "[2] task_complete" in read(graph_nerve.resume(paused))
    text = read(paused)
    assert re.search(r"paused .*1 step.*gone on since.*\[1] save_memory", text, re.S)
    assert not re.search(r"\[2]|To go on", text)


@pytest.mark.usefixtures("worker")
def test_the_views_keep_branches_apart_and_a_recording_replays(space):
    tasks = {"work": {"for_each": ["a", "b"], "max_parallel": 2, "with": {"TEXT": "item"}}}
    flow, script = space.write("flow.yml", {"tasks": tasks}), space.script({"give": None})
    printed = space.cli(flow, "-G", script, "--run-id", "w", "--record-to", "log.jsonl")
    assert "  work[2] │ goal: Do b now." in printed.err and "  work[1] │     a" in printed.err
    space.cli("report", "w")
    items = {part[0]: part for part in space.read("w.html").split("<b>work[")[1:]}
    assert "Do a now." in items["1"] and "Do b now." not in items["1"].split("<script")[0]
    played = space.play(tasklet=flow, generator="replay://log.jsonl")
    assert played.run.result == ["a", "b"]
    assert all(len(request.messages) == 1 and request.system for request in played.requests)


@pytest.mark.usefixtures("worker")
def test_the_views_follow_each_stage_of_a_branching_run(space):
    each = {"tasklet": "work", "for_each": ["a", "b"], "with": {"TEXT": "item"}}
    loop = {"tasklet": "work", "with": {"TEXT": "round"}, "until": "false", "max_rounds": 2}
    tasks = {"each": each, "late": each, "item": loop | {"needs": []}, "fine": data(1, needs=[])}
    played = play_stages(space, tasks, *[{"give": None}] * 6)
    run, stages = played.run, timeline(played.events, "impossible").steps.values()
    goals = [[c.child.start.prompt for c in one.actions.values() if c.child] for one in stages]
    assert goals == [*[["Do a now.", "Do b now."]] * 2, ["Do 1 now.", "Do 2 now."], []]
    assert [one.has_problem for one in stages] == [False, False, True, False]
    shown = space.cli("show", run.run_id, "--step", 2).out
    assert "late[2] has ended" in shown and "each[" not in shown and "- request" not in shown
    assert space.cli("graph", "flow.yml").code == 0


def test_tasklets_runs_and_graphs_display_as_escaped_self_contained_html(space):
    evil, picture = "<script>alert(1)</script>", base64.b64encode(PNG).decode()
    look = action("look", f"echo {picture}", mime_type="image/png")
    tasklet = graph_nerve.load(space.tasklet(look, prompt=evil))
    run = space.play({"look": None}, {"add_plan_step": evil}, {"task_complete": evil}).run
    for html in (tasklet._repr_html_(), run._repr_html_()):
        assert "&lt;script&gt;" in html
        assert "<script" not in html
        assert 'src="http' not in html
    assert f"data:image/png;base64,{picture}" in run._repr_html_()
    assert ">update_state</text>" in graph_nerve.compile(tasklet)._repr_mimebundle_()["text/html"]
    assert "2. write" in graph_nerve.load("release_notes")._repr_html_()


def test_graph_prints_mermaid_and_starts_nothing(space):
    assert "think --> act;" in space.cli("graph", "sqlite_analyst").out
    assert "subgraph write" in space.cli("graph", "release_notes").out


def test_a_call_that_is_turned_down_before_it_starts_has_its_line(space):
    space.tasklet(using=["filesystem", "task"])
    outside = {"write_file": {"path": "../out", "text": "x"}}
    script = space.script(outside, {"read_fil": {"path": "a"}}, {"task_complete": "done"})
    live = space.cli("run", "task.yml", "-G", script, "--run-id", "r").err
    for shown in (live, space.cli("show", "r").out):
        assert "[1] write_file(path='../out', text='x')\n    write_file refused: " in shown
        assert "[2] read_fil(path='a')" in shown and "'read_file'? Reply" in shown


@pytest.mark.parametrize(
    ("flags", "label", "ran"),
    [
        ([], "to go on", True),
        ([], "to refuse", False),
        (["--yes", "--max-iterations", 1], "to go on", True),
    ],
)
def test_the_suggested_command_works_when_pasted(space, flags, label, ran):
    space.tasklet(action("send", "touch sent", confirm=True), using=["task"])
    printed = space.cli("task.yml", "-G", space.script({"send": None}, DONE), *flags).err
    [line] = re.findall(rf"(?m)^{label}: graph-nerve (.*)", printed)
    assert space.cli(*shlex.split(line)).code == 0
    assert (space.folder / "sent").exists() == ran
