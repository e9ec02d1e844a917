"""Workflows as graphs: needs, conditions, items, loops and commands."""

import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

import graph_nerve
from graph_nerve.apps.report.timeline import timeline
from graph_nerve.spec.expressions import ExpressionError, evaluate
from tests.support import action, is_gone, until

pytestmark = pytest.mark.usefixtures("worker")


def note(text="$ITEM", **keys):
    """A stage that appends to the file `notes`, and gives the same text."""
    return {"tool": ["sh", "-c", 'echo "$$0" >> notes; echo "$$0"', text]} | keys


def meet(count, name="$ITEM", **keys):
    """A stage that ends only once `count` like it have begun."""
    script = f'touch "at-$$0"; until [ $(ls at-* | wc -l) -ge {count} ]; do sleep 0.02; done'
    return {"tool": ["sh", "-c", f'{script}; echo "$$0"', name], "timeout": 20} | keys


def data(value, **keys):
    return {"tool": ["printf", "%s", json.dumps(value)]} | keys


@pytest.fixture
def worker(space):
    """The tasklet `work`, which gives its variable back through a command."""
    give = action("give", "printf %s $TEXT||none", complete_task=True)
    space.tasklet(give, file="work.yml", using=["task"], prompt="Do $TEXT||it now.")


def play(space, tasks, *replies, options=None, **keys):
    flow = space.write("flow.yml", {"tasks": tasks} | keys)
    return space.play(*replies or [{"give": None}], tasklet=flow, **options or {})


def notes(space):
    return space.read("notes").split() if (space.folder / "notes").exists() else []


def test_branches_run_side_by_side_and_a_join_waits_for_both(space, database):
    tasks = {
        "a": meet(2, "a"),
        "longer": note("$A", **{"with": {"A": "a ~ '2'"}}),
        "b": meet(2, "b", needs=[]),
        "join": note("$BOTH", needs=["longer", "b"], **{"with": {"BOTH": "longer ~ b"}}),
    }
    assert (play(space, tasks).run.result, notes(space)) == ("a2b", ["a2", "a2b"])


def test_items_run_under_their_limit_and_give_their_results_in_order(space, database):
    run = play(
        space, {"list": data([3, 1, 2]), "each": meet(3, for_each="list", max_parallel=3)}
    ).run
    assert run.result == [3, 1, 2]
    busy = 'mkdir "$$0"; ls -d busy* | wc -l; sleep 0.05; rmdir "$$0"'
    each = {"tool": ["sh", "-c", busy, "busy$ITEM"], "for_each": "range(25)", "max_parallel": 2}
    counts = play(space, {"each": each}).run.result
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
    run = play(space, tasks, ordered, *[{"give": None}] * 3).run
    assert run.result == ["$HOME {{ 7 * 7 }}", ["$HOME {{ 7 * 7 }}", '{"a": 1}']]
    assert (run.steps, run.variables) == (4, {})


@pytest.mark.parametrize(
    ("printed", "items"),
    [
        ("a b\r\n\r\n1.10\n", ["a b", "1.10"]),
        ('{"a":1}\n{"a":2}', ['{"a": 1}', '{"a": 2}']),
        ("", []),
    ],
)
def test_the_items_of_a_text_are_its_lines(space, printed, items):
    each = {"tool": "printf <%s> $ITEM", "for_each": "list"}
    run = play(space, {"list": {"tool": ["printf", "%s", printed]}, "each": each}).run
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
    run = play(space, tasks, options={"variables": {"NO": "False", "lower": "yes"}}).run
    assert (run.status, notes(space)) == ("complete", ["ran", "ran"] if runs else ["skipped"])


def test_each_round_of_a_loop_runs_afresh_and_a_join_waits_for_the_last(space):
    count = {"with": {"TEXT": "(work or 0) | int + 1"}, "until": "work | int >= 3", "max_rounds": 5}
    tasks = {
        "work": count | {"store_to": "LAST"},
        "other": note("other", needs=[]),
        "join": note("$LAST", needs=["work", "other"]),
    }
    run = play(space, tasks, *[{"give": None}] * 3).run
    assert (run.steps, notes(space)) == (3, ["other", "3"])


@pytest.mark.parametrize(
    ("stage", "reason"),
    [
        ({"tool": "sh -c 'echo why >&2; exit 2'"}, "why"),
        ({"tool": "sh -c 'echo why >&2; exit 65'"}, "why"),
        ({"tool": "true", "until": "false", "max_rounds": 2}, "after round 2"),
        ({"tool": "true", "until": "bad.score > 1", "max_rounds": 2}, "no attribute 'score'"),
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
    run = play(space, tasks, {"task_impossible": "no data"}, report="fine").run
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
    run = play(space, tasks).run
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


def test_check_warns_of_variables_that_miss_their_reader(space):
    tasks = {
        "work": {"with": {"TXET": 1}, "store_to": "A"},
        "after": data(1, store_to="A"),
        "beside": data(2, store_to="A", needs=["work"]),
    }
    unread, shared = graph_nerve.load(space.write("flow.yml", {"tasks": tasks})).warnings
    assert "never reads $TXET" in unread and "after runs beside this stage and sets $A" in shared


def test_versions_and_dates_arrive_as_they_were_written(space):
    stage = "{tool: echo $ITEM $V $ON, for_each: [3.9, 3.10], with: {V: 1.20, ON: 2024-11-15}}"
    run = space.play("", tasklet=space.write("flow.yml", f"tasks: {{a: {stage}}}")).run
    assert run.result == ["3.9 1.20 2024-11-15", "3.10 1.20 2024-11-15"]
    assert graph_nerve.fork(run, step=0).result == run.result


def test_a_stage_may_be_named_after_any_file(space):
    space.write("q&a (2).yml", space.read("work.yml"))
    assert play(space, {"./work": None, "q&a (2)": None}, *[{"give": None}] * 2).run.steps == 2


@given(st.lists(st.sampled_from([*"a[].()|'+*{}1, ", "items", "**", "list", "if"]), max_size=9))
def test_any_expression_gives_plain_data_or_a_clear_error(words):
    try:
        value = evaluate("".join(words), {"a": {"items": [1, "x"]}})
    except ExpressionError as error:
        assert str(error)
    else:
        assert json.loads(json.dumps(value)) == value


def test_branches_share_the_step_limit_and_count_their_time_once(space):
    space.tasklet(action("wait", "sleep 0.5", complete_task=True), file="work.yml")
    tasks = {"work": {"for_each": "range(8)", "max_parallel": 8}}
    run = play(space, tasks, {"wait": None}, options={"max_iterations": 3}).run
    assert (run.status, run.steps) == ("limit", 3)
    started = time.monotonic()
    later = graph_nerve.resume(run, max_iterations=8)
    assert (later.status, later.steps) == ("complete", 8)
    assert 0.5 <= later.usage.seconds - run.usage.seconds <= time.monotonic() - started


def test_several_approvals_wait_and_each_answer_reaches_its_own_call(space, database):
    tasks = {
        "each": note(for_each=["a", "b"], max_parallel=2, confirm=True),
        "other": note("c", needs=[], confirm=True),
    }
    run = play(space, tasks).run
    assert [one.key for one in run.approvals] == ["1[1]", "1[2]", "2"]
    assert "no call '7'" in space.cli("resume", run.run_id, "--approve", "--call", "7").err
    printed = space.cli("resume", run.run_id, "--approve", "--call", "1[2]")
    assert (printed.code, notes(space), "2 calls wait" in printed.err) == (4, ["b"], True)
    assert graph_nerve.resume(run, approve=False).approval.key == "2"
    run = graph_nerve.resume(run, approve=True)
    assert (run.status, run.approvals, notes(space)) == ("impossible", [], ["b", "c"])


def test_a_denial_holds_if_the_next_question_is_interrupted(space):
    def ask(request):
        if request.key == "1[2]":
            raise KeyboardInterrupt
        return False

    tasks = {"each": note(for_each=["a", "b"], max_parallel=2, confirm=True)}
    with pytest.raises(KeyboardInterrupt):
        play(space, tasks, options={"ask": ask, "run_id": "w"})
    assert (graph_nerve.resume("w", yes=True).status, notes(space)) == ("impossible", ["b"])


def test_each_branch_gets_the_answer_to_its_own_question(space):
    ask = action("ask", alias="user.ask_user", complete_task=True)
    space.tasklet(ask, file="work.yml")
    run = play(space, {"work": {"for_each": [1, 2], "max_parallel": 2}}, {"ask": "Who?"}).run
    assert graph_nerve.resume(run, prompt="Ann").question == "Who?"
    assert graph_nerve.resume(run, prompt="Bo").result == ["Ann", "Bo"]


@pytest.mark.parametrize("how", ["cancel", "interrupt"])
def test_stopping_a_run_stops_every_branch(space, how):
    hang = {"tool": ["sh", "-c", "echo $$$$ >> notes; exec sleep 60"], "needs": []}
    tasks = {"each": hang | {"for_each": "range(9)", "max_parallel": 2}, "other": hang}
    process = space.spawn(space.write("flow.yml", {"tasks": tasks}), "--run-id", "w")
    until(lambda: len(notes(space)) == 3)
    space.cli("cancel", "w") if how == "cancel" else process.send_signal(2)
    process.communicate(timeout=20)
    assert (process.returncode, list(map(is_gone, notes(space)))) == (130, [True] * 3)


def test_items_with_their_own_environment_keep_their_own_processes(space):
    source = "import os, time\ndef own():\n    time.sleep(0.3)\n    return os.environ['OWN']"
    space.write("own.py", source)
    own = action("own", python="own.py:own", complete_task=True)
    space.tasklet(own, file="work.yml", env={"OWN": "$ITEM"})
    tasks = {"work": {"for_each": ["a", "b", "c"], "max_parallel": 2}}
    assert play(space, tasks, {"own": None}).run.result == ["a", "b", "c"]


def test_a_secret_that_a_stage_prints_is_not_passed_on(space):
    tasks = {"first": {"tool": "echo $KEY"}, "second": note("$X", **{"with": {"X": "first"}})}
    played = play(space, tasks, secrets=["KEY"], options={"variables": {"KEY": "hunter2"}})
    assert played.run.status == "complete"
    assert "hunter2" not in space.read("notes") + str(played.events)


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


def test_the_views_follow_each_stage_of_a_branching_run(space):
    each = {"tasklet": "work", "for_each": ["a", "b"], "with": {"TEXT": "item"}}
    loop = {"tasklet": "work", "with": {"TEXT": "round"}, "until": "false", "max_rounds": 2}
    tasks = {"each": each, "late": each, "item": loop | {"needs": []}, "fine": data(1, needs=[])}
    played = play(space, tasks, *[{"give": None}] * 6)
    run, stages = played.run, timeline(played.events, "impossible").steps.values()
    goals = [[c.child.start.prompt for c in one.actions.values() if c.child] for one in stages]
    assert goals == [*[["Do a now.", "Do b now."]] * 2, ["Do 1 now.", "Do 2 now."], []]
    assert [one.has_problem for one in stages] == [False, False, True, False]
    shown = space.cli("show", run.run_id, "--step", 2).out
    assert "late[2] has ended" in shown and "each[" not in shown and "- request" not in shown
    assert space.cli("graph", "flow.yml").code == 0


def test_the_report_puts_a_pause_beside_its_call_whatever_ended_last(space):
    space.tasklet(action("give", "true", confirm=True), file="work.yml")
    tasks = {"work": {"for_each": [1, 2], "max_parallel": 2}, "b": data(1, needs=[])}
    played = play(space, tasks)
    first = timeline(played.events, "paused").steps[1].actions["1[1]"]
    assert first.child.items[-1].tone == "paused"


def test_a_compiled_workflow_has_the_real_shape_and_runs_twice_on_a_thread(space):
    tasks = {
        "work": {"for_each": [1, 2], "max_parallel": 2},
        "loop": note("loop", needs=[], until="round == 2", max_rounds=2),
        "join": note("join", needs=["work", "loop"], confirm=True),
    }
    flow, script = space.write("flow.yml", {"tasks": tasks}), space.script({"give": None})
    graph = graph_nerve.compile(flow, generator=script, checkpointer=InMemorySaver())
    edges = {(edge.source, edge.target) for edge in graph.get_graph().edges}
    assert {("begin", "work"), ("begin", "loop"), ("loop", "loop"), ("work", "join")} <= edges
    assert "work:item:think" in graph.get_graph(xray=True).nodes
    thread = {"configurable": {"thread_id": "1"}}
    assert graph.invoke({}, thread)["__interrupt__"] and graph.invoke({"prompt": "Again."}, thread)
    state = graph.invoke(Command(resume=True), thread)
    assert (state["result"], state["usage"]["steps"]) == ("join", 2)
    assert notes(space) == [*["loop"] * 4, "join"]


def test_a_fork_follows_the_last_round_and_refuses_branches(space):
    tasks = {"loop": note("loop", until="round == 2", max_rounds=2), "last": note("last")}
    assert graph_nerve.fork(play(space, tasks).run, step=1).result == "last"
    assert notes(space) == ["loop", "loop", "last", "last"]
    with pytest.raises(graph_nerve.UsageError, match="side by side"):
        graph_nerve.fork(play(space, {"a": data(1), "b": data(2, needs=[])}).run, step=1)


def test_the_shipped_triage_pages_only_with_approval(space):
    sorted_ = {"task_complete": {"result": {"topic": "outage", "urgent": True}}}
    script = [sorted_] * 3 + ["Too long. " * 40, "Three outages."]
    run = space.play(*script, tasklet="triage").run
    assert "outage; outage; outage" in run.approval.command
    assert graph_nerve.resume(run, approve=True).result.startswith("Three outages.\n\nPaged")


@pytest.mark.parametrize(
    ("content", "said"),
    [("Id;Text\n1;Down, again\n", "Down, again"), ("", "must name"), ("text\na, b\n", "quotes")],
)
def test_the_shipped_triage_reads_its_tickets_whole_or_says_why_not(space, content, said):
    options = {"variables": {"TICKETS": space.write("mine.csv", content)}, "max_iterations": 1}
    assert said in space.play("", tasklet="triage", **options).outputs[0]
