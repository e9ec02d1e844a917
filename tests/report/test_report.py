"""The HTML report, as text. tests/live/test_report.py opens it in a browser."""

import base64
import html
import re

import pytest

import graph_nerve
from graph_nerve.report.timeline import timeline
from tests.support import (
    DONE,
    HOSTILE,
    PNG,
    QUESTION,
    action,
    converse,
    data,
    play_stages,
    report,
    until,
)


def words(page):
    body = page[page.index("<body>") : page.index("<script")]
    return " ".join(html.unescape(re.sub("<time.*?</time>|<[^>]*>", " ", body)).split())


def find_problems(page):
    return re.findall(r'class="step problem" id="step-(\d+)"', page)


def test_the_result_comes_first_and_each_step_says_what_it_changed(space):
    space.tasklet(using=["task", "goal", "planning", "memory"])
    played = space.play(
        [{"add_plan_step": "look"}, {"add_plan_step": "leap"}],
        {"set_step_completed": "1"},
        {"delete_plan_step": "2"},
        *({"save_memory": {"key": "k", "text": text}} for text in ("old", "new")),
        {"update_goal": "Do more."},
        {"nonsense": "x"},
        {"task_complete": "the answer"},
    )
    outcome, steps = words(report(space, played.run.run_id)).split("Timeline")
    assert "Result the answer no actions ran steps 8 invalid replies 1" in outcome
    assert "Goal Do more. Plan · 1 of 1 done ✓ look Memory k new" in outcome
    assert re.findall(
        r"(?:plan|memory|goal) (?:added|done|removed|changed) .*?(?= Output)", steps
    ) == [
        "plan added look",
        "plan added leap",
        "plan done look",
        "plan removed leap",
        "memory added k old",
        "memory changed k old new",
        "goal changed Do it. Do more.",
    ]
    assert "nonsense invalid payload x Invalid call" in steps


def test_text_is_escaped_and_control_characters_are_visible(space):
    space.tasklet(prompt=HOSTILE)
    save = {"save_memory": {"key": "k", "text": HOSTILE}}
    page = report(space, space.play(HOSTILE, save, {"task_complete": HOSTILE}).run.run_id)
    assert page.count("</script>") == 2
    assert not re.search("<img|<!--|\x1b|\u202e", page)
    assert r"<!--\x1b[2J\u202e" in words(page)


def test_the_report_shows_pauses_approvals_denials_and_forks(space):
    space.tasklet(action("say", "echo", "x", confirm=True))
    run_id = space.play({"say": "a"}, {"say": "b"}, DONE).run.run_id
    assert "say not run payload a approval asked echo a" in words(report(space, run_id))
    graph_nerve.resume(run_id, approve=True)
    graph_nerve.resume(run_id, approve=False)
    text = words(report(space, run_id))
    assert re.search("Paused.*Resumed.*approved echo a a .*say denied .*not approved echo b", text)
    text = words(report(space, graph_nerve.fork(run_id, step=1, prompt="Hurry.").run_id))
    assert re.search(f"Forked from {run_id} .* Turn 2 · the user Hurry. Step 2", text)


def test_the_report_shows_a_request_that_got_no_reply(space):
    space.tasklet()
    text = words(report(space, space.play(generator=space.script()).run.run_id))
    assert re.search("failed .*has no reply 1.* Step 1 .*No reply. Request", text)


def test_the_report_says_when_a_run_has_no_steps(space):
    space.tasklet(system_prompt="Too long for the window. " * 2000)
    run = space.play(DONE, context_window=2048).run
    assert (run.status, run.steps) == ("failed", 0)
    assert "This run has no steps." in words(report(space, run.run_id))


def test_the_report_of_a_killed_run_marks_its_unfinished_calls(space):
    space.tasklet(action("hang", "sh -c 'touch hanging; sleep 60'"))
    process = space.spawn("task.yml", "-G", space.script([{"hang": None}, DONE]), "--run-id", "k")
    until((space.folder / "hanging").exists)
    process.kill()
    process.communicate()
    assert re.search("was killed.*hang unfinished task_complete not run", words(report(space, "k")))
    assert find_problems(space.read("run.html")) == ["1"]


def test_the_steps_that_made_a_run_stuck_count_as_errors(space):
    space.tasklet(action("say", "echo", "x"))
    run = space.play({"say": "first"}, *[{"say": "again"}] * 5).run
    assert run.status == "stuck"
    assert find_problems(report(space, run.run_id)) == ["2", "3", "4", "5", "6"]
    assert "with errors" not in words(report(space, space.play(DONE).run.run_id))


def test_the_report_tells_a_conversation_in_order(space):
    run = converse(space)
    page = report(space, "talk")
    outcome, steps = words(page).split("Timeline")
    told = [
        "Turn 1 · the user Do it. attached notes.txt",
        "Loaded 1 memory from the store 'notes' city = Oslo Step 1",
        f"ask_user question {QUESTION} Paused: waiting for an answer Resumed",
        "answer Lima, please Request",
        "memory changed city Oslo Lima",
        "Turn 2 · the user Once more. attached dot.png Step 5",
        "Its summary: The build failed. The city is Lima. task_complete result done again",
        "Request for a summary Request Complete",
    ]
    assert re.search(".*".join(map(re.escape, told)), steps), steps
    assert [steps.count(one) for one in ("Which city", "please", "The build")] == [1, 1, 1]
    read = [int(count.replace(",", "")) for count in re.findall(r"([\d,]+) in ·", steps)]
    assert sum(read) == run.usage.input_tokens
    assert "turns 2 steps 5" in outcome
    assert "1 failed call step 1: build failed" in outcome
    assert '<img alt="dot.png" src="data:image/png' in page


def test_a_pause_inside_a_workflows_sub_agent_is_beside_its_call(space):
    own = space.script({"say": "a"}, {"ask_user": "Who?"}, DONE, file="own.yml")
    say = action("say", "echo", "x", confirm=True)
    space.tasklet(say, file="child.yml", generator=own, using=["task", "user"])
    space.tasklet(action("ask", tasklet="child.yml"), file="one.yml")
    flow = space.write("workflow.yml", {"name": "w", "tasks": {"one": {}}})
    space.play({"ask": "a"}, DONE, tasklet=flow, run_id="r")
    graph_nerve.resume("r", approve=True)
    assert "resume r -P 'your answer'" in words(report(space, "r"))
    assert graph_nerve.resume("r", prompt="Ann").status == "complete"
    text = words(report(space, "r"))
    assert "say payload a Paused: waiting for approval of: echo a Resumed approved" in text
    assert "question Who? Paused: waiting for an answer Resumed answer Ann" in text


def test_a_query_shows_its_questions(space, embedder):
    space.write("docs/owls.md", "Owls hunt at night.")
    rag = {"source_path": "docs", "data_path": "index"}
    space.tasklet(action("ask", query={"top_k": 1}), using=["task"], rag=rag)
    run = space.play({"ask": "owls?"}, "At night.", DONE, embedder=embedder).run
    text = words(report(space, run.run_id))
    assert re.search("Questions to the model Step 1 .* At night. Request At night.", text)


def test_a_picture_is_embedded(space):
    encoded = base64.b64encode(PNG).decode()
    space.tasklet(action("look", f"echo {encoded}", mime_type="image/png"))
    page = report(space, space.play({"look": None}, DONE).run.run_id)
    assert f'src="data:image/png;base64,{encoded}"' in page


def test_the_page_grows_linearly(space):
    space.tasklet()
    sizes = []
    for count in (1, 21, 41):
        saves = [{"save_memory": {"key": "k", "text": f"{n} {'x' * 200}"}} for n in range(count)]
        sizes.append(len(report(space, space.play(*saves, DONE).run.run_id)))
    assert sizes[2] - sizes[1] == pytest.approx(sizes[1] - sizes[0], rel=0.1)


def test_the_file_is_named_after_the_run_by_default_and_bad_arguments_are_refused(space):
    space.tasklet()
    space.play(DONE, run_id="first")
    assert space.cli("report", "fi").out == "first.html\n"
    assert "Result done" in words(space.read("first.html"))
    for bad, said in ((["other"], "no run 'other'"), (["fi", "-o", "no/x.html"], "can't write")):
        printed = space.cli("report", *bad)
        assert (printed.code, said in printed.err) == (2, True)


@pytest.mark.usefixtures("worker")
def test_the_report_puts_a_pause_beside_its_call_whatever_ended_last(space):
    space.tasklet(action("give", "true", confirm=True), file="work.yml")
    tasks = {"work": {"for_each": [1, 2], "max_parallel": 2}, "b": data(1, needs=[])}
    played = play_stages(space, tasks)
    first = timeline(played.events, "paused").steps[1].actions["1[1]"]
    assert first.child.items[-1].tone == "paused"
