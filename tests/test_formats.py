"""The three call formats: one contract, each one's own rules, and their parsers."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graph_nerve.prompting.formats import json_text, xml
from graph_nerve.tools.action import Action
from graph_nerve.tools.arguments import object_of, text
from tests.server import Unparsed, error
from tests.support import DONE, action

FORMATS = ["native", "json", "xml"]
ECHO = {"echo": "hi"}
NO_TOOLS = error(400, "library/m does not support tools")
NO_SCHEMA = error(400, "response_format is not available")
SNAPSHOTS = Path(__file__).with_name("snapshots")


def tasklet(space, **keys):
    actions = (
        action("echo", payload="text"),
        action("greet", args={"name": "Ann"}),
        action("fail", "false"),
    )
    space.tasklet(*actions, **{"using": ["task"]} | keys)


@pytest.fixture
def play(space, server):
    def play(*replies, scheme="openai", **options):
        server.script(*replies)
        return space.play(generator=server.generator(scheme), **options)

    tasklet(space)
    return play


@pytest.mark.parametrize("call_format", FORMATS)
class TestContract:
    @pytest.mark.parametrize("scheme", ["openai", "groq", "ollama"])
    def test_calls_run_and_their_results_come_back(self, play, server, call_format, scheme):
        payload = 'a < b && "c"\n\\ é {"d": 1} <fail/> </think> &amp;'
        replies = {"echo": payload}, {"greet": {"name": "Bo"}}, {"fail": {}}, DONE
        played = play(*replies, scheme=scheme, call_format=call_format)
        assert (played.run.result, played.run.usage.invalid_replies) == ("done", 0)
        assert played.outputs[:2] == [payload, '{"name": "Bo"}']
        assert played.errors[2]
        first, second, third = server.requests[:3]
        assert first.format == call_format.replace("xml", "text")
        assert payload in second.last
        assert third.messages[: len(second.messages)] == second.messages  # It only grows.

    def test_an_invalid_reply_is_counted_and_explained(self, play, server, call_format):
        invalid = {
            "uses no action": ["I think it is 4.", "", " \n"],
            "no such action": [{"ecko": "hi"}, {"no.such" * 12: "hi"}],
            "Invalid call of greet": [{"greet": {}}],
        }
        if call_format == "xml":
            invalid["no such action"].pop()  # That is no tag.
        cases = [(why, reply) for why, replies in invalid.items() for reply in replies]
        script = [r for n, (_, reply) in enumerate(cases) for r in (reply, {"echo": f"{n}"})]
        run = play(*script, DONE, call_format=call_format).run
        assert (run.status, run.usage.invalid_replies) == ("complete", len(cases))
        for (why, _), request in zip(cases, server.requests[1::2], strict=False):
            assert why in request.last
            assert "Reply with" in request.last

    @pytest.mark.parametrize("reply", ["Hm.", {"ecko": "hi"}])
    def test_endless_invalid_replies_are_warned_then_stuck(self, play, server, call_format, reply):
        assert play(*[reply] * 5, call_format=call_format).run.status == "stuck"
        assert "You keep sending invalid replies" in server.requests[-1].last

    def test_calls_written_as_json_text_are_calls(self, play, call_format):
        replies = [
            '{"name": "echo", "arguments": {"payload": "<fail/>"}}',
            'Sure:\n```json\n{"name": "echo", "parameters": {"payload": "b"}}\n```',
            '<tool_call>{"name": "echo", "arguments": "{\\"payload\\": \\"c\\"}"}</tool_call>',
            '{"tool_calls": [{"function": {"name": "echo", "arguments": {"payload": "d"}}}]}',
            '<think>{"action": "fail"}</think>{"action": "greet", "name": "e"}',
        ]
        played = play(*replies, DONE, call_format=call_format)
        assert played.outputs[:5] == ["<fail/>", "b", "c", "d", '{"name": "e"}']

    def test_user_only_and_cut_history_keep_the_rules(self, play, server, call_format):
        steps = [{"echo": f"{number}"} for number in range(4)]
        run = play(*steps, DONE, call_format=call_format, user_only=True, window=2).run
        assert run.status == "complete"
        assert {request.messages[0]["role"] for request in server.requests} == {"user"}

    def test_the_prompt_matches_its_snapshot(self, space, play, server, call_format):
        """Run with UPDATE_SNAPSHOTS=1 after a deliberate change."""
        tasklet(space, using=["task", "memory"], guidance=["Remember names."])
        play(ECHO, "Hm.", DONE, call_format=call_format)
        request = server.requests[2]
        shown = {"messages": server.requests[-1].messages, "schema": request.schema}
        sent = json.dumps(shown | {"tools": request.body.get("tools")}, indent=1) + "\n"
        snapshot = SNAPSHOTS / f"{call_format}_request.json"
        if os.environ.get("UPDATE_SNAPSHOTS"):
            snapshot.write_text(sent)
        assert sent == snapshot.read_text()


@pytest.mark.parametrize("call_format", ["native", "xml"])
def test_each_of_several_calls_gets_its_result(play, call_format):
    played = play([ECHO, {"greet": {}}, {"echo": "ho"}], DONE, call_format=call_format)
    assert (played.run.status, played.outputs[0], played.outputs[-2]) == ("complete", "hi", "ho")


@pytest.mark.parametrize("scheme", ["openai", "groq"])
@pytest.mark.parametrize("arguments", ['{"payload": ', "[1]"])
def test_a_call_with_broken_json_gets_its_result(play, server, scheme, arguments):
    run = play({"echo": Unparsed(arguments)}, DONE, scheme=scheme).run
    assert (run.status, run.usage.invalid_replies) == ("complete", 1)
    assert "JSON object" in server.requests[1].last


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [(["completion", "tools"], "native"), (["completion"], "json"), (None, "native")],
)
def test_the_format_is_chosen_by_what_the_model_can_do(play, server, capabilities, expected):
    server.shown = {"capabilities": capabilities} if capabilities else {}
    assert play(ECHO, DONE, scheme="ollama").run.status == "complete"
    assert server.requests[0].format == expected


@pytest.mark.parametrize(
    ("scheme", "no_schema"),
    [("openai", NO_SCHEMA), ("ollama", error(500, "invalid JSON schema in format"))],
)
def test_a_refused_format_is_changed_for_good(play, server, scheme, no_schema):
    replies = ECHO, NO_TOOLS, {"echo": "2"}, no_schema, {"echo": "3"}, DONE
    played = play(*replies, scheme=scheme, retries=0)
    assert (played.run.status, played.run.usage.invalid_replies) == ("complete", 0)
    assert [r.format for r in server.requests] == [*["native"] * 2, *["json"] * 2, *["text"] * 2]
    assert "<echo>hi</echo>" in server.requests[-1].text


@pytest.mark.parametrize(("call_format", "refusal"), [("native", NO_TOOLS), ("json", NO_SCHEMA)])
def test_a_forced_format_is_never_changed(play, call_format, refusal):
    run = play(refusal, call_format=call_format).run
    assert run.status == "failed"
    assert "use --call-format" in run.reason


class TestSmallModelGuards:
    def test_finishing_is_offered_once_an_action_has_succeeded(self, play, server):
        play({"fail": {}}, {"greet": {}}, ECHO, DONE, call_format="json")
        closing = [[name for name in r.offered if "task" in name] for r in server.requests[:4]]
        assert closing == [[], [], ["task_impossible"], ["task_complete", "task_impossible"]]

    def test_a_tasklet_with_no_actions_can_finish_at_once(self, space, play, server):
        space.tasklet(using=["task"])
        assert play(DONE, call_format="json").run.result == "done"
        assert "task_complete" in server.requests[0].offered

    @pytest.mark.parametrize("idempotent", [False, True])
    def test_a_repeat_is_not_run(self, space, play, server, idempotent):
        """Only a harmless action gets a second chance, with other values."""
        space.tasklet(action("echo", "echo", "x", idempotent=idempotent))
        repeats = [ECHO] * (1 + idempotent)
        assert play(ECHO, *repeats, DONE, call_format="json").outputs.count("hi") == 1
        offered = ["echo" in request.offered for request in server.requests[1:]]
        assert offered[: len(repeats) + 1] == [*[True] * len(repeats), False]

    def test_a_result_is_read_before_the_next_choice(self, play, server):
        play({"fail": {}}, ECHO, DONE, call_format="json")
        first_keys = [next(iter(r.schema["anyOf"][0]["properties"])) for r in server.requests[:3]]
        assert first_keys == ["action", "error_says", "result_says"]

    def test_polling_may_repeat(self, play):
        played = play(ECHO, ECHO, DONE, call_format="json", prompt="Poll until it is up.")
        assert played.outputs.count("hi") == 2

    def test_the_task_follows_each_result_and_the_answer_is_plain_text(self, play, server):
        assert (
            play({"echo": "1.50"}, {"task_complete": '1.50 "a"'}, call_format="json").run.result
            == '1.50 "a"'
        )
        assert "1.50\n\nTask: Do it.\nIf the task is done" in server.requests[1].last
        assert server.requests[2].format == "text"

    @pytest.mark.parametrize(("prompt", "offered"), [("Do it.", False), ("Remember it.", True)])
    def test_memory_is_offered_only_if_asked_for(self, space, play, server, prompt, offered):
        tasklet(space, using=["task", "memory"])
        play(ECHO, DONE, call_format="json", prompt=prompt)
        assert ("save_memory" in server.requests[1].offered) == offered


def test_a_model_with_native_calls_gets_one_request_a_step(server, shop):
    prompt = "Get the stock of nuts. If it is low, reorder them."
    played = shop(prompt, NUTS, NUTS, {"task_complete": "99, says Zed."}, call_format="native")
    assert (played.run.status, played.run.usage.steps, len(server.requests)) == ("complete", 3, 3)


NUTS, BOLTS, REORDER = {"get_stock": "nuts"}, {"get_stock": "bolts"}, {"reorder": "nuts"}
FINISH, GIVE_UP = '{"action": "task_complete"}', '{"action": "task_impossible"}'
HOW_MANY = "How many nuts are there?"
ACTIONS_OF_A_SHOP = {
    "get_stock": """sh -c 'case $0 in nuts) echo 40 left;; bolts) echo 7 left;; \
        *) echo "Did you mean nuts?" >&2; exit 1;; esac'""",
    "get_price": "sh -c 'echo 25 EUR'",
    "reorder": "sh -c 'echo ordered'",
}


@pytest.fixture
def shop(space, play):
    def shop(prompt, *replies, having=("get_stock", "reorder"), call_format="json"):
        space.tasklet(*(action(n, ACTIONS_OF_A_SHOP[n], "x") for n in having), using=["task"])
        return play(*replies, prompt=prompt, call_format=call_format)

    return shop


class TestAnswersOfSmallModels:
    @pytest.fixture
    def ask(self, shop):
        return lambda *replies, prompt=HOW_MANY: shop(prompt, *replies, having=["get_stock"])

    def test_a_sound_answer_ends_a_question(self, ask, server):
        run = ask(NUTS, "There are 40.").run
        assert (run.status, run.result) == ("complete", "There are 40.")
        assert server.requests[1].last.startswith("get_stock(nuts) returned:\n40 left\n\nQuestion:")

    @pytest.mark.parametrize("unsound", ["Not found.", "There are 55.", "Ask Zed.", "See ab.txt"])
    def test_any_other_sends_the_model_on(self, ask, server, unsound):
        assert ask(NUTS, unsound, BOLTS, "40 and 7.").run.result == "40 and 7."
        assert server.requests[2].offered == ["get_stock"]

    def test_an_answer_that_takes_nothing_from_the_results_is_none(self, ask):
        played = ask(NUTS, "Someone has them.", NUTS, GIVE_UP, prompt="Who has the nuts?")
        assert played.run.status == "impossible"

    def test_a_file_that_the_answer_points_to_is_read(self, space, play):
        space.tasklet(action("read", "sh -c 'test $0 = one.md && echo In two.md || echo 7'", "x"))
        replies = {"read": "one.md"}, "It is in two.md.", {"read": "two.md"}, "It is 7."
        assert play(*replies, call_format="json", prompt="What is it?").run.result == "It is 7."

    def test_reading_does_not_carry_out_an_order(self, shop, server):
        shop("Buy nuts.", NUTS, REORDER, DONE)
        assert ["task_complete" in r.offered for r in server.requests[:3]] == [False, False, True]
        shop("Buy nuts.", {"task_impossible": "No way."}, having=["get_stock"])
        assert server.requests[-2].offered == ["task_impossible"]

    def test_a_sum_is_no_invention(self, ask):
        assert ask(NUTS, "Not found.", BOLTS, "47 in all.").run.result == "47 in all."

    @pytest.mark.parametrize(
        ("answers", "status"),
        [([GIVE_UP], "impossible"), ([FINISH, "56"], "impossible"), ([FINISH, "40"], "complete")],
    )
    def test_with_nothing_left_to_read_an_unsound_answer_is_no_success(self, ask, answers, status):
        assert ask(NUTS, "55", NUTS, *answers).run.status == status

    @pytest.mark.parametrize("choice", [FINISH, GIVE_UP, NUTS])
    def test_the_answer_in_hand_decides(self, ask, choice):
        assert ask(NUTS, choice, "40", prompt="Count the nuts and report.").run.status == "complete"

    def test_an_action_that_the_task_names_is_not_skipped(self, shop, server):
        replies = NUTS, {"get_price": "nuts"}, "25 EUR"
        played = shop("What price have nuts?", *replies, having=["get_stock", "get_price"])
        assert (played.run.result, server.requests[1].offered) == ("25 EUR", ["get_price"])

    def test_after_a_repeat_only_new_values_can_be_written(self, ask, server):
        wrong = {"get_stock": "nutz"}
        assert ask(wrong, wrong, NUTS, "40").run.status == "complete"
        arguments = server.requests[2].schema["anyOf"][0]["properties"]["arguments"]
        assert arguments["properties"] == {"payload": {"enum": ["nuts"]}}

    def test_no_value_is_guessed_for_an_action_that_also_acts(self, space, play, server):
        space.tasklet(action("find_and_delete", ACTIONS_OF_A_SHOP["get_stock"], "x"))
        wrong = {"find_and_delete": "nutz"}
        play(wrong, wrong, {"find_and_delete": "nuts"}, DONE, call_format="json")
        assert len(server.requests) > 2 and "enum" not in str(server.requests[2].schema)

    def test_a_value_wrapped_in_json_is_unwrapped(self, ask):
        assert ask({"get_stock": '{"item": "nuts"}'}, "40").outputs[0].strip() == "40 left"


class TestConditionsOfSmallModels:
    @pytest.mark.parametrize(
        ("prompt", "met"),
        [
            ("Reorder nuts if there are fewer than 50.", True),
            ("Count the nuts. If there are at most 39, reorder them.", False),
            ("Count the nuts, and reorder them unless there are more than 10.", False),
        ],
    )
    def test_numbers_are_compared_without_the_model(self, shop, server, prompt, met):
        shop(prompt, NUTS, *[REORDER] * met, DONE)
        before, after = (request.offered for request in server.requests[:2])
        assert "reorder" not in before
        assert ("reorder" in after, "task_complete" in after) == (met, not met)

    @pytest.mark.parametrize("met", [True, False])
    def test_any_other_is_a_question_of_its_own(self, shop, server, met):
        shop("If nuts are scarce, reorder.", NUTS, *(["Yes", REORDER] if met else ["No"]), DONE)
        assert server.requests[1].last.endswith("40 left\nIs it true that nuts are scarce?")
        assert ("reorder" in server.requests[2].offered) == met

    @pytest.mark.parametrize(
        "prompt",
        ["Reorder nuts if you can.", "Reorder nuts. If it fails, say so.", "See if reorder works."],
    )
    def test_an_if_that_governs_no_action_holds_nothing_back(self, shop, server, prompt):
        shop(prompt, REORDER, DONE)
        assert "reorder" in server.requests[0].offered


SCHEMA = object_of(key=text(""), payload=text(""))
ACTIONS = {
    "save": Action(name="save", description="", handler=print, args_schema=SCHEMA, main="payload")
}
PIECES = ["<save", "</save>", "<think>", "</think>", "<key>", "</key>", "<![CDATA[", "]]>", "&lt;"]
PIECES += ['"action":', '"arguments":', '"function":', '"tool_calls":', '"save"', " key=", "&quot;"]
NOISE = st.lists(st.sampled_from([*PIECES, *"<>/{}[]\"'&, \n1"]) | st.text(max_size=3)).map("".join)
PROSE = st.text("abc .,\n", max_size=20)


@given(NOISE)
def test_no_text_breaks_a_parser(noise):
    for call in xml.calls_in(noise, ACTIONS) + json_text.calls_in(noise, ACTIONS):
        assert isinstance(call["name"], str)
        assert isinstance(call["args"], dict)


@given(NOISE, NOISE, PROSE)
def test_json_arguments_survive(key, payload, prose):
    args = {"key": key, "payload": payload}
    written = prose + json.dumps({"action": "save", "arguments": args}) + prose
    assert json_text.calls_in(written, ACTIONS) == [{"name": "save", "args": args}]


@given(NOISE, NOISE.filter(lambda body: "</save" not in body), PROSE)
def test_xml_reads_what_it_writes(key, body, prose):
    call = {"name": "save", "args": {"key": key, "payload": f"({body})"}}
    assert xml.calls_in(prose + xml.tag(call, ACTIONS) + prose, ACTIONS) == [call]


@pytest.mark.parametrize(
    ("written", "args"),
    [
        ("<SAVE key=a/b>x</Save >", {"key": "a/b", "payload": "x"}),
        ("<save key='&lt;'/>", {"key": "<"}),
        ("<save>\n<key>k</key>\n<payload>x</payload></save>", {"key": "k", "payload": "x"}),
        ("<save><![CDATA[ <b> ]]></save>", {"payload": " <b> "}),
        ("<think><save>no</save></think><p><save>x</save></p>", {"payload": "x"}),
    ],
)
def test_xml_as_models_write_it(written, args):
    assert xml.calls_in(written, ACTIONS) == [{"name": "save", "args": args}]


def test_a_call_that_was_cut_off_is_never_run():
    assert xml.calls_in("<save>rm -r /tmp/a", ACTIONS)[0]["problem"] == "</save> is missing"
    assert not json_text.calls_in('{"action": "save", "arguments": {"payload": "rm', ACTIONS)
    assert not json_text.calls_in('<think>Perhaps {"action": "save"}, or', ACTIONS)


def test_data_with_a_name_is_no_call():
    assert not json_text.calls_in('{"name": "Ann", "age": 3}', ACTIONS)
