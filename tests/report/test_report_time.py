"""What the report says of when things happened, how long they took, and what became of files."""

import html
import json
import re
import sqlite3
import time
from contextlib import closing

import pytest

import graph_nerve
from graph_nerve.machine.home import data_folder
from tests.support import (
    BOTH,
    DONE,
    END,
    FIXTURES,
    action,
    data,
    note,
    play_stages,
    report,
    sql,
    until,
)

OLD_STORES = [
    path
    for path in sorted(FIXTURES.glob("*.sql"))
    if not re.search("postgres|logins|threads", path.name)  # The last two hold no runs.
]


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def section(page, name):
    return text_of(re.search(f'(?s)<section id="{name}".*?</section>', page)[0])


def lanes(page):
    """The seconds of each kind, by the lane's name."""
    found = {}
    for name, facts in re.findall(r'role="img" aria-label="([^"]*?): ([^"]*)"', page):
        found[name] = {"model": 0, "actions": 0, "waiting": 0}
        for kind, number, unit in re.findall(r"(\w+) ([\d.]+) (ms|s|h)", facts):
            found[name][kind] = float(number) * {"ms": 0.001, "s": 1, "h": 3600}[unit]
    return found


def move_back(hours):
    """Makes all that is stored so far older."""
    for number, body in sql("SELECT seq, body FROM events"):
        event = json.loads(body)
        event["time"] -= hours * 3600
        sql("UPDATE events SET body = ? WHERE seq = ?", json.dumps(event), number)


def put(path, text):
    return {"write_file": {"path": path, "text": text}}


def test_parallel_sub_agents_count_once(space, server):
    """After https://github.com/inngest/inngest/pull/3229, where parallel children were summed."""
    own = space.script({"nap": None}, DONE, file="own.yml")
    space.tasklet(action("nap", "sleep 0.4"), file="child.yml", generator=own)
    space.tasklet(action("ask", tasklet="child.yml", parallel=True))
    calls = [{"ask": f"part {n}"} for n in range(4)]
    server.script(lambda request: time.sleep(1) or calls, END)
    page = report(space, space.play(generator=server.generator()).run.run_id)
    main, *children = lanes(page).values()
    assert len(children) == 4 and all(child["actions"] >= 0.4 for child in children)
    assert main["model"] >= 1
    assert 0.4 <= main["actions"] < 0.7 * sum(child["actions"] for child in children)
    assert len(re.findall(r"<summary>[^<]* · 2 steps · [\d,]+ tokens · ", page)) == 4


def test_a_killed_call_does_not_run_on_until_the_resume(space):
    """After https://github.com/kestra-io/kestra/issues/3171, where a killed task's bar ran on."""
    space.tasklet(action("hang", "sh -c 'touch hanging; sleep 20'"))
    process = space.spawn("task.yml", "-G", space.script({"hang": None}, DONE), "--run-id", "k")
    until((space.folder / "hanging").exists)
    process.kill()
    process.communicate()
    move_back(9)
    graph_nerve.resume("k")
    page = report(space, "k")
    [lane] = lanes(page).values()
    assert lane["actions"] < 5 and lane["waiting"] == 9 * 3600
    assert re.search(r"Resumed .* after 9 h 0 min", section(page, "history"))
    assert "shortened: 9 h 0 min" in section(page, "lanes")


def test_a_stage_that_waits_beside_a_slow_one_is_shown_as_waiting(space):
    space.tasklet(action("give", "true", confirm=True), file="quick.yml")
    tasks = {"quick": {}, "slow": {"tool": "sleep 1.2", "needs": []}}
    run = play_stages(space, tasks, {"give": None}, DONE).run
    graph_nerve.resume(run, approve=True)
    quick, slow = lanes(report(space, run.run_id)).values()
    assert slow["actions"] >= 1.2 and slow["waiting"] == 0
    assert quick["waiting"] > 0.6 > quick["model"] + quick["actions"]


@pytest.mark.parametrize(
    ("condition", "state"), [("round == 3", "stopped at round 1 of 3"), ("true", "complete")]
)
def test_a_loop_beside_a_pause_is_complete_only_if_it_has_ended(space, condition, state):
    name = "a_loop_with_a_rather_long_name"
    tasks = {
        name: data(1, until=condition, max_rounds=3),
        "send": note(for_each=["a", "b"], confirm=True, needs=[]),
    }
    run = play_stages(space, tasks).run
    page = report(space, run.run_id)
    assert f"{name} {state}" in section(page, "stages") and f">{name}</text>" in page
    assert (page.count('class="again"'), page.count('class="behind"')) == (1, 1)
    graph_nerve.resume(run, yes=True)
    page = report(space, run.run_id)
    assert f"{name} complete" in section(page, "stages")
    assert "approval asked" not in page and "--yes" in section(page, "timeline")


@BOTH
def test_the_top_tells_of_files_forks_and_undos_made_in_forks(space):
    space.tasklet(using=["filesystem", "task"])
    space.play(put("a", "1"), put("b", "2"), put("c", "3"), DONE, yes=True, run_id="first")
    graph_nerve.fork("first", step=2, run_id="second", yes=True)
    space.write("b", "mine")
    assert space.cli("undo", "second").code == 1
    page = report(space, "first")
    # The fork's own write of c is another change, though it has the same key.
    assert re.search(
        "a removed by an undo in second .* b undo refused in second .* c created",
        section(page, "files"),
    )
    assert re.search(
        r"\d\d:\d\d:\d\d Forked after step 2 as second .* Undo in second ?: removed a; refused b",
        section(page, "history"),
    )
    assert 'href="second.html"' in page
    assert 'href="first.html"' in report(space, "second")


def test_an_undo_that_was_refused_whole_is_shown_and_the_model_is_not_told(space):
    space.tasklet(using=["filesystem", "task"])
    space.play(put("a", "1"), DONE, DONE, yes=True, run_id="r")
    space.write("a", "mine")
    space.cli("undo", "r")
    seen = []
    graph_nerve.resume("r", prompt="Go on.", on_event=seen.append)
    assert not any("undone" in event.model_dump_json() for event in seen)
    files = section(report(space, "r"), "files")
    assert "a undo refused" in files and "it has changed since the run wrote it" in files


def test_the_known_part_of_the_cost_is_shown(space, server):
    space.tasklet(file="priced.yml", using=["task"], generator=server.generator(model="gpt-4"))
    space.tasklet(file="unpriced.yml", using=["task"], generator=server.generator(model="odd"))
    server.script(END, END)
    run = play_stages(space, {"priced": {}, "unpriced": {}}).run
    outcome = section(report(space, run.run_id), "outcome")
    assert run.usage.cost is None
    assert re.search(r"at least \$0\.\d+ .* No price is known for openai://odd", outcome)


@pytest.mark.parametrize("fixture", OLD_STORES, ids=lambda fixture: fixture.stem)
def test_every_run_of_an_old_store_has_a_report(space, fixture):
    with closing(sqlite3.connect(data_folder() / "runs.db")) as database:
        database.executescript(fixture.read_text(encoding="utf-8"))
    runs = sql("SELECT id FROM runs")
    assert runs
    for (run_id,) in runs:
        page = report(space, run_id)
        assert lanes(page) or "This run has no steps" in page
