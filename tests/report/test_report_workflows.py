"""What the report says of a workflow, and of a conversation."""

import html
import random
import re
import time
from itertools import combinations

import pytest

import graph_nerve
from graph_nerve.views.diagram import HEIGHT, WIDTH, lay_out
from tests.support import DONE, END, HOSTILE, action, converse, data, note, play_stages, report
from tests.support.server import error


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def section(page, name):
    return text_of(re.search(f'(?s)<section id="{name}".*?</section>', page)[0])


def states(page):
    return dict(re.findall(r"<title>(\w+): ([a-z ]+)[;<]", page))


def seconds(text, label):
    number, unit = re.search(label + r" ([\d.]+) (m?s)", text).groups()
    return float(number) / (1000 if unit == "ms" else 1)


@pytest.mark.parametrize("at_once", [1, 4])
def test_the_item_that_the_provider_refused_is_the_one_blamed(space, server, at_once):
    def answer(request):
        if any(f"Do {name} now" in request.text for name in refused):
            time.sleep(0.1)
            return error(400, "no thanks")(request)
        time.sleep(0.2)  # So that others are active after it.
        return END

    space.tasklet(file="work.yml", prompt="Do $ITEM now.", using=["task"])
    refused = ["fruit-3"]
    server.script(*[answer] * 13)
    each = {"for_each": [f"fruit-{n}" for n in range(1, 13)], "max_parallel": at_once}
    flow = space.write("flow.yml", {"tasks": {"work": each, "after": data(1)}})
    run = space.play(tasklet=flow, generator=server.generator()).run
    page = report(space, run.run_id)
    assert re.findall(r"Failed in (.*?) / step 1", section(page, "outcome")) == [
        "stage work / item 3 (fruit-3)"
    ]
    assert states(page) == {"work": "failed", "after": "not started"}
    items = re.findall(r'class="action ([\w-]+)" id="call-1\[(\d+)]".*?value">(.*?)<', page, re.S)
    assert items == [
        ("error" if n == 3 else "fine-item", str(n), f"fruit-{n}") for n in range(1, 13)
    ]
    assert "Failed:" in page.split('id="call-1[3]"')[1].split('id="call-1[4]"')[0]
    refused.clear()
    assert graph_nerve.resume(run).status == "complete"
    assert "with errors" not in report(space, run.run_id)


def test_each_stage_has_its_name_and_state(space):
    tasks = {
        "first": data(1),
        "never": data(1, **{"if": "false"}),
        "broken": {"tool": "false", "needs": ["first"]},
        "loop": data(1, needs=[], until="false", max_rounds=2),
        "last": data(1, needs=["never", "broken"]),
    }
    page = report(space, play_stages(space, tasks).run.run_id)
    expected = ["complete", "skipped", "failed", "failed", "blocked"]
    assert states(page) == dict(zip(tasks, expected, strict=True))
    assert "Stage 3 · broken failed" in text_of(page)


def test_time_is_wall_time_without_the_pauses(space):
    nap = {"tool": "sleep 0.4", "for_each": list(range(8)), "max_parallel": 8}
    began = time.monotonic()
    run = play_stages(space, {"nap": nap, "send": note("x", confirm=True)}).run
    time.sleep(0.6)
    graph_nerve.resume(run, approve=True)
    at_work = time.monotonic() - began - 0.6
    page = report(space, run.run_id)
    stage = seconds(section(page, "stages"), "8 of 8 items done")
    assert 0.4 <= stage <= seconds(section(page, "outcome"), "time") <= at_work + 0.05


def test_requests_that_got_no_reply_take_time(space, server):
    space.tasklet()
    server.script(lambda request: time.sleep(1) or END)
    run = space.play(generator=server.generator(), request_timeout=0.3, retries=0).run
    page = report(space, run.run_id)
    assert run.status == "failed"
    assert min(seconds(text_of(page), label) for label in ("time", "out ·")) >= 0.3


def test_the_stages_costs_add_up_to_the_runs(space, server):
    space.tasklet(file="work.yml", using=["task"])
    server.script(END, END, END)
    tasks = {"work": {"for_each": [1, 2]}, "more": {"tasklet": "work"}}
    flow = space.write("flow.yml", {"tasks": tasks})
    run = space.play(tasklet=flow, generator=server.generator(model="gpt-4")).run
    costs = re.findall(r"\$([\d.]+)", section(report(space, run.run_id), "stages"))
    assert run.usage.cost > 0 and len(costs) == 2
    assert sum(map(float, costs)) == pytest.approx(run.usage.cost, abs=0.0002)


def test_every_waiting_approval_is_named_with_a_command_that_answers_it(space):
    each = note(for_each=["ant", "bee", "cat"], max_parallel=3, confirm=True)
    run = play_stages(space, {"send": each}).run
    page = report(space, run.run_id)
    found = re.findall(r"item \d \((\w+)\).*? graph-nerve (.*?--approve)", section(page, "outcome"))
    assert ([name for name, _ in found], states(page)) == (
        ["ant", "bee", "cat"],
        {"send": "waiting"},
    )
    space.cli(*found[1][1].replace("'", "").split())
    assert space.read("notes") == "bee\n"
    assert "2 calls wait" in report(space, run.run_id)


def test_an_items_value_is_text_and_keeps_no_part_of_a_secret(space):
    tasks = {
        "a": {"tool": ["printf", "%s", "x" * 195 + "$PIN"]},
        "b": data(1, for_each="[a, TEXT]"),
    }
    options = {"variables": {"PIN": "hunter2hunter2", "TEXT": HOSTILE}}
    page = report(space, play_stages(space, tasks, options=options, secrets=["PIN"]).run.run_id)
    assert f'value">{"x" * 195}[secr…' in page and not re.search("hunt|<img", page)


def test_no_two_boxes_overlap_and_each_is_below_what_it_needs():
    chance = random.Random(1)
    for _ in range(100):
        needs = {}
        for n in range(chance.randint(1, 12)):
            needs[f"s{n}"] = chance.sample([*needs], chance.randint(0, min(n, 3)))
        layout = lay_out(needs)
        at = layout.corners
        assert all(at[need][1] + HEIGHT < at[name][1] for name in needs for need in needs[name])
        assert all(
            a[1] != b[1] or abs(a[0] - b[0]) > WIDTH for a, b in combinations(at.values(), 2)
        )
        assert all(0 <= x <= layout.width - WIDTH for x, _ in at.values())


def test_a_conversation_reads_as_a_dialogue_in_a_fork_too(space):
    converse(space)
    page = report(space, "talk")
    told = (
        r"Conversation User · turn 1 Do it\. attached: notes.txt work Which city\?.* Say so\. "
        r"User Lima, please work done User · turn 2 Once more\. attached: dot.png work done again"
    )
    assert re.match(told, section(page, "outcome")) and "<h2>Goal" not in page
    fork = graph_nerve.fork("talk", step=4, prompt="Other.", pause_after=0)
    assert "work done User · turn 2 Other." in section(report(space, fork.run_id), "outcome")


def test_a_task_with_one_turn_is_no_conversation(space):
    space.tasklet(action("say", "echo"))
    assert section(report(space, space.play(DONE).run.run_id), "outcome").startswith("Result done")
