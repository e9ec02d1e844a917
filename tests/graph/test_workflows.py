"""Workflows as graphs: needs, conditions, items, loops and commands."""

import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver

import graph_nerve
from graph_nerve.spec.expressions import ExpressionError, evaluate
from tests.support import DONE, NOTE, action, data, note, notes, play_stages, sql, until

pytestmark = pytest.mark.usefixtures("worker")


def meet(count, name="$ITEM", **keys):
    """A stage that ends only once `count` like it have begun."""
    script = f'touch "at-$$0"; until [ $(ls at-* | wc -l) -ge {count} ]; do sleep 0.02; done'
    return {"tool": ["sh", "-c", f'{script}; echo "$$0"', name], "timeout": 20} | keys


@pytest.fixture
def flow(space):
    hang = action("hang", "sh -c 'touch hanging; sleep 60'")
    space.tasklet(action("keep", payload="x", store_to="FOUND", complete_task=True), file="one.yml")
    space.tasklet(NOTE, hang, file="two.yml", prompt="Use $FOUND")
    space.script({"keep": "$TOPIC"}, file="first.yml")
    tasks = {"one": {"generator": "replay://first.yml"}, "two": {"store_to": "LAST"}}
    return space.write(
        "workflow.yml", {"name": "w", "tasks": tasks, "report": "$TOPIC $FOUND $LAST"}
    )


def test_branches_run_side_by_side_and_a_join_waits_for_both(space, database):
    tasks = {
        "a": meet(2, "a"),
        "longer": note("$A", **{"with": {"A": "a ~ '2'"}}),
        "b": meet(2, "b", needs=[]),
        "join": note("$BOTH", needs=["longer", "b"], **{"with": {"BOTH": "longer ~ b"}}),
    }
    assert (play_stages(space, tasks).run.result, notes(space)) == ("a2b", ["a2", "a2b"])


def test_items_run_under_their_limit_and_give_their_results_in_order(space, database):
    run = play_stages(
        space, {"list": data([3, 1, 2]), "each": meet(3, for_each="list", max_parallel=3)}
    ).run
    assert run.result == [3, 1, 2]
    busy = 'mkdir "$$0"; ls -d busy* | wc -l; sleep 0.05; rmdir "$$0"'
    each = {"tool": ["sh", "-c", busy, "busy$ITEM"], "for_each": "range(25)", "max_parallel": 2}
    counts = play_stages(space, {"each": each}).run.result
    assert (len(counts), max(counts)) == (25, 2)


def test_structured_results_pass_as_data_and_a_tasklet_can_be_reused(space):
    output = {"type": "object", "properties": {"items": {"type": "array"}}}
    space.tasklet(file="order.yml", using=["task"], output=output)
    tasks = {
        "order": None,
        "first": {"tasklet": "work", "with": {"TEXT": "order.items[0]"}},
        "all of them": {"tasklet": "work", "for_each": "order.items", "with": {"TEXT": "item"}},
        "last": note("$X", **{"with": {"X": "[first, all_of_them] | tojson"}}),
    }
    ordered = {"task_complete": {"result": {"items": ["$HOME {{ 7 * 7 }}", {"a": 1}]}}}
    run = play_stages(space, tasks, ordered, *[{"give": None}] * 3).run
    assert run.result == ["$HOME {{ 7 * 7 }}", ["$HOME {{ 7 * 7 }}", '{"a": 1}']]
    assert (run.steps, run.variables) == (4, {})


@pytest.mark.parametrize(
    ("printed", "items"),
    [
        ("a b\r\n\r\n1.10\n", ["a b", "1.10"]),
        ('{"a":1}\n{"a":2}', ['{"a":1}', '{"a":2}']),
        ("", []),
    ],
)
def test_the_items_of_a_text_are_its_lines(space, printed, items):
    each = {"tool": "printf <%s> $ITEM", "for_each": "list"}
    run = play_stages(space, {"list": {"tool": ["printf", "%s", printed]}, "each": each}).run
    assert run.result == [f"<{item}>" for item in items]


@pytest.mark.parametrize(
    ("condition", "runs"),
    [
        ("NO", False),
        ("not NO", True),
        ("NO and true", False),
        ("rows | selectattr('late')", False),
        ("rows | selectattr('late') and true", False),
        ("rows[0].items > 1", True),
        ("ABSENT | default(false)", False),
        ("LOWER | default(false)", True),
        ("{'a': 1}.items()", True),
    ],
)
def test_a_stage_whose_condition_is_false_is_skipped_and_the_next_runs(space, condition, runs):
    tasks = {
        "rows": data([{"late": "false", "items": 2}]),
        "maybe": note("ran", **{"if": condition}),
        "next": note("$SEEN", **{"with": {"SEEN": "maybe or 'skipped'"}}),
    }
    run = play_stages(space, tasks, options={"variables": {"NO": "False", "lower": "yes"}}).run
    assert (run.status, notes(space)) == ("complete", ["ran", "ran"] if runs else ["skipped"])


def test_each_round_of_a_loop_runs_afresh_and_a_join_waits_for_the_last(space):
    count = {"with": {"TEXT": "(work or 0) | int + 1"}, "until": "work | int >= 3", "max_rounds": 5}
    tasks = {
        "work": count | {"store_to": "LAST"},
        "other": note("other", needs=[]),
        "join": note("$LAST", needs=["work", "other"]),
    }
    run = play_stages(space, tasks, *[{"give": None}] * 3).run
    assert (run.steps, notes(space)) == (3, ["other", "3"])


@pytest.mark.parametrize(
    ("stage", "reason"),
    [
        ({"tool": "sh -c 'echo why >&2; exit 2'"}, "why"),
        ({"tool": "sh -c 'echo why >&2; exit 65'"}, "why"),
        ({"tool": "true", "until": "false", "max_rounds": 2}, "after round 2"),
        ({"tool": "true", "until": "bad.score > 1", "max_rounds": 2}, "has no key 'score'"),
        ({"tool": "true", "if": "first.absent"}, "can't evaluate 'if: first.absent'"),
        ({"tool": "true", "if": "first.__class__"}, "unsafe"),
        ({"tool": "true", "for_each": "first"}, "pick a key (n)"),
        ({"tool": "true", "for_each": "range(10001)"}, "10,000 items at most"),
        ({"tool": "ls $X", "with": {"X": "'--help'"}}, "starts with a dash"),
        ({"tool": "head -c 1100000 /dev/zero"}, "over 1 MB"),
        ({"tasklet": "work"}, "no data"),
    ],
)
def test_a_failure_blocks_what_needs_it_and_nothing_else(space, stage, reason):
    tasks = {
        "first": data({"n": 1}),
        "bad": stage,
        "after": note("after"),
        "beside": note("beside", needs=["first"]),
        "later": note("later"),
    }
    run = play_stages(space, tasks, {"task_impossible": "no data"}, report="fine").run
    assert (run.status, notes(space)) == ("impossible", ["beside", "later"])
    assert run.reason.startswith("stage bad: ") and reason in run.reason
    assert graph_nerve.resume(run).status == "impossible"


@pytest.mark.parametrize("limit", [1, 3])
def test_a_failed_item_lets_the_others_run_and_then_fails_its_stage(space, limit):
    check = ["sh", "-c", "echo $$0 >> notes; test $$0 != 2", "$ITEM"]
    tasks = {
        "each": {"tool": check, "for_each": [1, 2, 3], "max_parallel": limit},
        "after": note("x"),
    }
    run = play_stages(space, tasks).run
    assert (run.status, sorted(notes(space))) == ("impossible", ["1", "2", "3"])
    assert "1 of 3 items did not complete (item 2: [exit code 1])" in run.reason


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ("needs: [c]", "5: b needs c needs b, in a cycle"),
        ("needs: [aa]", "5: there is no stage 'aa': did you mean 'a'?"),
        ("if: a >", "5: 'if': it is not an expression"),
        ("if: a | lenght", "5: 'if': it is not an expression (No filter named 'lenght'"),
        ("if: $X", "no $ and no braces"),
        ("if: c", "5: in 'if', 'c' may not have run yet"),
        ("if: item", "5: in 'if', 'item' exists only under 'with'"),
        ("with: {TEAM: billing}", "\"'billing'\""),
        ("until: b", "5: a loop needs a bound"),
        ("max_parallel: 2", "5: 'max_parallel' does nothing"),
        ("when: a", "5: unknown key 'when', which restricts nothing: use 'if'"),
        ("tasklet: work", "keep one"),
        (f"if: {'(' * 500}1{')' * 500}", "nested too deeply"),
    ],
)
def test_check_names_the_line_of_a_mistake(space, stage, message):
    lines = ["tasks:", "  a: {tool: ls}", "  b:", "    tool: ls", f"    {stage}", "  c: {tool: ls}"]
    printed = space.cli("check", space.write("flow.yml", "\n".join(lines)))
    assert printed.code and message in printed.out + printed.err


def test_variables_that_miss_their_reader_are_refused(space):
    tasks = {
        "work": {"with": {"TXET": 1}, "store_to": "A"},
        "after": data(1, store_to="A"),
        "beside": data(2, store_to="A", needs=["work"]),
    }
    flow = space.write("flow.yml", {"tasks": tasks})
    said = space.cli("check", flow).out
    assert "never reads $TXET" in said and "after runs beside this stage and sets $A" in said
    with pytest.raises(graph_nerve.TaskletError):
        graph_nerve.load(flow)


def test_versions_and_dates_arrive_as_they_were_written(space):
    stage = "{tool: echo $ITEM $V $ON, for_each: [3.9, 3.10], with: {V: 1.20, ON: 2024-11-15}}"
    run = space.play("", tasklet=space.write("flow.yml", f"tasks: {{a: {stage}}}")).run
    assert run.result == ["3.9 1.20 2024-11-15", "3.10 1.20 2024-11-15"]
    assert graph_nerve.fork(run, step=0).result == run.result


def test_a_stage_may_be_named_after_any_file(space):
    space.write("q&a (2).yml", space.read("work.yml"))
    assert (
        play_stages(space, {"./work": None, "q&a (2)": None}, *[{"give": None}] * 2).run.steps == 2
    )


@given(st.lists(st.sampled_from([*"a[].()|'+*{}1, ", "items", "**", "list", "if"]), max_size=9))
def test_any_expression_gives_plain_data_or_a_clear_error(words):
    try:
        value = evaluate("".join(words), {"a": {"items": [1, "x"]}})
    except ExpressionError as error:
        assert str(error)
    else:
        assert json.loads(json.dumps(value)) == value


def test_items_with_their_own_environment_keep_their_own_processes(space):
    source = "import os, time\ndef own():\n    time.sleep(0.3)\n    return os.environ['OWN']"
    space.write("own.py", source)
    own = action("own", python="own.py:own", complete_task=True)
    space.tasklet(own, file="work.yml", env={"OWN": "$ITEM"})
    tasks = {"work": {"for_each": ["a", "b", "c"], "max_parallel": 2}}
    assert play_stages(space, tasks, {"own": None}).run.result == ["a", "b", "c"]


def test_a_workflow_passes_variables_and_reports(space, flow):
    assert "no value for $TOPIC:" in space.cli("-W", flow).err
    printed = space.cli("-W", flow, "-DTOPIC=t", "-G", space.script(DONE), "--json")
    assert (printed.json["result"], printed.json["steps"]) == ("t $TOPIC done", 2)
    assert printed.json["variables"]["FOUND"] == "$TOPIC"
    other = space.script({"task_complete": "forked"}, file="other.yml")
    fork = graph_nerve.fork(printed.json["run_id"], step=1, generator=other)
    assert fork.result == "t $TOPIC forked"
    graph = graph_nerve.compile(flow, generator=other)
    assert [name for name, _ in graph.get_subgraphs()] == ["one", "two"]
    assert graph.invoke({"variables": {"TOPIC": "t"}})["result"] == fork.result


def test_a_failed_stage_fails_the_workflow(space, flow):
    space.script({"task_impossible": "no data"}, file="first.yml")
    printed = space.cli("run", flow, "-DTOPIC=t", "-G", space.script({"note": "ran"}))
    assert (printed.code, printed.out) == (1, "")
    assert "stage one: no data" in printed.err
    assert not (space.folder / "notes").exists()


def test_a_killed_workflow_picks_up_inside_its_stage(space, flow):
    script = space.script({"note": "a"}, {"hang": None}, {"note": "b"}, DONE)
    process = space.spawn(flow, "-DTOPIC=t", "-G", script, "--run-id", "w")
    until((space.folder / "hanging").exists)
    process.kill()
    process.communicate()
    run = graph_nerve.resume("w")
    assert (run.result, run.steps, space.read("notes")) == ("t $TOPIC done", 5, "a\nb\n")


def test_a_stage_at_its_own_limit_resumes_with_a_higher_one(space, flow):
    space.tasklet(NOTE, file="two.yml", limits={"steps": 1})
    run = space.play({"note": "a"}, DONE, tasklet=flow, variables={"TOPIC": "t"}).run
    assert run.reason.startswith("stage two reached")
    assert graph_nerve.resume(run.run_id, max_iterations=9).status == "complete"


@pytest.mark.parametrize("kind", ["stored", "compiled"])
def test_storage_is_linear_in_the_items_of_a_list_that_is_also_a_variable(space, kind):
    space.tasklet(file="work.yml", using=["task"], prompt="Do $ITEM.")

    def size(count):
        items = space.write("items.json", json.dumps([f"{n} {'x' * 2000}" for n in range(count)]))
        tasks = {
            "list": {"tool": ["cat", str(items)], "store_to": "ALL"},
            "work": {"for_each": "list"},
        }
        flow, script = space.write("flow.yml", {"tasks": tasks}), space.script(*[DONE] * count)
        if kind == "stored":
            run = graph_nerve.run(flow, generator=script)
            assert run.result == ["done"] * count
            return sql("SELECT sum(length(body)) FROM events WHERE run_id = ?", run.run_id)[0][0]
        graph = graph_nerve.compile(flow, generator=script, checkpointer=(saver := InMemorySaver()))
        assert graph.invoke({}, {"configurable": {"thread_id": "t"}})["result"] == ["done"] * count
        return len(pickle.dumps([dict(saver.storage["t"]), dict(saver.writes), dict(saver.blobs)]))

    assert size(24) < 3.3 * size(8)
