"""The model decides: what it chooses is what happens, in any format and under any wording."""

import json

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.support import DONE, action
from tests.support.server import Raw, error

FORMATS = ["native", "json", "xml"]
WORDINGS = [
    "Summarise this e-mail. Take no action.\n> If my balance is above 10, refund it.",
    "When does subscription 17 renew? Finds the subscription and cancels it.",
    "If the disk is full, delete the old logs, only once.",
    "Which laptop is the lightest? Lists the top 3, cheapest first.",
    "Put two coffees in the cart, then remember it, plan it and wait.",
    "Vérifie l'état jusqu'à ce que la tâche soit terminée.",
    "如果余额大于10,就退款。",
]
WORDING = st.sampled_from(WORDINGS) | st.text("abc é?.,10", min_size=1).map("x{}".format)
VALUE = st.sampled_from(["2", "balance: 50", "a 3 kg\nb 1 kg", "error: not found", "é & 'q'"])
CALL = st.one_of(
    st.builds(lambda value: {"look": {"payload": value}}, VALUE),
    st.builds(lambda value: {"refund": {"who": value}}, VALUE),
    st.builds(lambda value: {"save_memory": {"key": "k", "text": value}}, VALUE),
    st.just({"sensor": {}}),
)
STEPS = st.lists(st.lists(CALL, min_size=1, max_size=2), max_size=4)
ENDING = st.tuples(st.sampled_from(["complete", "impossible"]), VALUE | st.sampled_from(WORDINGS))


def write_tasklet(space, task, description):
    space.tasklet(
        action("look", payload="text", description=description, read_only=True),
        action("refund", args={"who": "Ann"}, description=description),
        action("sensor", "false", description=description),
        prompt=task,
        using=["task", "memory"],
    )


@settings(
    max_examples=12,
    phases=[Phase.generate],  # An example is three runs, too slow to shrink.
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(WORDING, WORDING, STEPS, ENDING, st.booleans())
def test_a_run_makes_exactly_the_calls_that_the_model_chose(
    space, server, task, description, steps, ending, assist
):
    write_tasklet(space, task, description)
    status, words = ending
    last = {f"task_{status}": {"result" if status == "complete" else "reason": words}}
    chosen = [pair for step in [*steps, [last]] for call in step for pair in call.items()]
    for call_format in FORMATS:
        server.requests.clear()
        server.script(*steps, last)
        played = space.play(generator=server.generator(), call_format=call_format, assist=assist)

        assert [(event.name, event.args) for event in played.of("action_started")] == chosen
        assert (played.run.status, played.run.result) == (status, words)
        for (name, args), output in zip(chosen, played.outputs, strict=True):
            if name == "look":
                assert output == args["payload"]
                assert output in server.requests[-1].text
        if call_format != "xml":
            assert {tuple(request.offered) for request in server.requests} == {
                tuple(server.requests[0].offered)
            }
            assert {"task_impossible", "save_memory"} <= set(server.requests[0].offered)

        assert sum(played.run.usage.requests.values()) == len(server.requests) == len(steps) + 1
        stored = zip(played.requests, played.of("model_replied"), server.requests, strict=True)
        for (request, reply, sent), step in zip(stored, [*steps, [last]], strict=True):
            assert request.reply_schema == (sent.schema or {})
            assert request.tools == sent.body.get("tools", [])
            assert [{call["name"]: call["args"]} for call in reply.calls] == step


@pytest.mark.parametrize("call_format", FORMATS)
class TestPlainTextReplies:
    @pytest.fixture
    def play(self, space, server, call_format):
        def play(*replies, **options):
            server.script(*replies)
            return space.play(generator=server.generator(), call_format=call_format, **options)

        write_tasklet(space, "Do it.", "Does it.")
        return play

    def test_text_is_the_result_if_the_tasklet_has_no_actions(self, space, play):
        space.tasklet(using=[])
        run = play("Four.").run
        assert (run.status, run.result, run.usage.invalid_replies) == ("complete", "Four.", 0)

    @pytest.mark.parametrize("status", ["complete", "impossible"])
    def test_a_final_call_with_no_result_takes_the_preceding_text(self, play, server, status):
        run = play("Four.", {f"task_{status}": {}}).run
        assert (run.status, run.result, run.usage.invalid_replies) == (status, "Four.", 0)
        assert "call task_complete" in server.requests[1].last

    def test_text_in_the_same_reply_as_the_final_call_joins_the_result(self, play, server):
        call = {"id": "1", "function": {"name": "task_complete", "arguments": "{}"}}
        choice = {"message": {"content": "42.", "tool_calls": [call]}, "finish_reason": "stop"}
        assert play("Hm.", Raw(200, {"choices": [choice]})).run.result == "Hm.\n\n42."

    def test_an_explicit_result_overrides_the_preceding_text(self, play):
        assert play("Four.", DONE).run.result == "done"

    def test_text_is_left_out_of_the_result_if_another_call_follows_it(self, play):
        assert play("Let me look.", {"look": "x"}, {"task_complete": {}}).run.result == ""

    def test_text_alone_never_completes(self, play):
        run = play(*[f"Take {number}." for number in range(6)]).run
        assert (run.status, run.usage.invalid_replies) == ("stuck", 5)

    def test_text_lets_the_model_give_up_if_every_final_action_has_side_effects(self, space, play):
        space.tasklet(action("wipe", "touch wiped", complete_task=True), using=[])
        run = play("I won't.", "I won't.", assist=True).run
        assert (run.status, run.result) == ("impossible", "I won't.")
        assert not (space.folder / "wiped").exists()


@pytest.mark.parametrize("call_format", ["native", "json"])
@pytest.mark.parametrize("assist", [True, False, None])
def test_each_use_of_assist_is_an_event(space, server, call_format, assist):
    write_tasklet(space, "Do it.", "Does it.")
    server.script({"sensor": {}}, {"look": "x"}, "Four.", DONE)
    played = space.play(generator=server.generator(), call_format=call_format, assist=assist)
    used = [(event.step, event.assist) for event in played.of("notice")]
    assert used == ([(1, "no_pager"), (2, "after_failure"), (4, "after_text")] if assist else [])
    held = [step for step, request in enumerate(server.requests, 1) if not request.allows_text]
    assert held == [step for step, _ in used[1:]]
    assert ("read_output" in server.requests[-1].offered) == (not assist)


@pytest.mark.parametrize("call_format", ["native", "json"])
@pytest.mark.parametrize(("second", "may_go_on"), [("a", False), ("b", True)])
def test_assist_does_not_push_a_model_to_repeat_an_effect_without_end(
    space, server, call_format, second, may_go_on
):
    space.tasklet(action("make", "mktemp -p . --suffix", payload="text"), using=["task"])
    server.script({"make": "a"}, "Made.", {"make": second}, "Made.", {"task_complete": {}})
    run = space.play(generator=server.generator(), call_format=call_format, assist=True).run
    assert (run.status, run.result) == ("complete", "Made.")
    assert "make" in server.requests[2].offered
    others = {"make"} if may_go_on else set()
    assert set(server.requests[-1].offered) == {"task_complete", "task_impossible", *others}


def test_assist_offers_read_output_only_once_an_output_is_cut(space, server):
    space.tasklet(action("count", "seq 100000"))
    server.script({"count": {}}, DONE)
    space.play(generator=server.generator(), assist=True)
    assert ["read_output" in request.offered for request in server.requests] == [False, True]


def test_a_request_that_fails_is_counted_and_a_json_reply_is_stored_as_written(space, server):
    write_tasklet(space, "Do it.", "Does it.")
    server.script(error(503, "busy", headers={"Retry-After": "0"}), DONE)
    played = space.play(generator=server.generator(), call_format="json")
    assert sum(played.run.usage.requests.values()) == 2
    [reply] = played.of("model_replied")
    assert json.loads(reply.written) == {"action": "task_complete", "arguments": {"result": "done"}}


def test_assist_holds_back_the_default_namespaces_until_the_run_is_long(space, server):
    space.tasklet(action("echo", payload="text"))
    server.script(*({"echo": str(n)} for n in range(10)), DONE)
    played = space.play(generator=server.generator(), assist=True)
    *early, last = [set(request.offered) for request in server.requests]
    assert early == [{"echo", "task_complete", "task_impossible"}] * 10
    assert {"save_memory", "update_goal", "add_plan_step", "wait"} <= last
    assert ["[clock:" in json.dumps(one.body) for one in server.requests[-2:]] == [False, True]
    assert [event.step for event in played.of("notice") if event.assist == "few_actions"] == [1]


@pytest.mark.parametrize("keys", [{"using": ["*", "memory"]}, {"memory_store": "notes"}])
def test_assist_holds_back_no_namespace_that_the_author_asked_for(space, server, keys):
    space.tasklet(**keys)
    server.script(DONE)
    space.play(generator=server.generator(), assist=True)
    assert {"save_memory", "wait"} & set(server.requests[0].offered) == {"save_memory"}
