"""The three call formats: what holds in all of them, each one's own rules, and their parsers."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graph_nerve.actions.action import Action
from graph_nerve.actions.arguments import object_schema, text
from graph_nerve.prompt.formats import json_text, xml
from tests.support import DONE, ECHO, echo_greet_fail
from tests.support.server import Loose, Unparsed, error

FORMATS = ["native", "json", "xml"]
NO_TOOLS = error(400, "library/m does not support tools")
NO_SCHEMA = error(400, "response_format is not available")
SNAPSHOTS = Path(__file__).with_name("snapshots")


@pytest.fixture
def play(space, server):
    def play(*replies, scheme="openai", **options):
        server.script(*replies)
        return space.play(generator=server.generator(scheme), **options)

    echo_greet_fail(space)
    return play


@pytest.mark.parametrize("call_format", FORMATS)
class TestEveryCallFormat:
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
            "uses no action": ["", " \n"],
            "no such action": [{"ecko": "hi"}, {"no.such" * 12: "hi"}],
            "Invalid call of greet": [{"greet": {}}],
        }
        if call_format == "xml":
            invalid["no such action"].pop()  # That is no tag.
        cases = [(why, reply) for why, replies in invalid.items() for reply in replies]
        script = [r for n, (_, bad) in enumerate(cases) for r in (Loose(bad), {"echo": f"{n}"})]
        run = play(*script, DONE, call_format=call_format).run
        assert (run.status, run.usage.invalid_replies) == ("complete", len(cases))
        for (why, _), request in zip(cases, server.requests[1::2], strict=False):
            assert why in request.last
            assert "Reply with" in request.last

    @pytest.mark.parametrize("reply", ["", {"ecko": "hi"}])
    def test_endless_invalid_replies_are_warned_then_stuck(self, play, server, call_format, reply):
        assert play(*[Loose(reply)] * 5, call_format=call_format).run.status == "stuck"
        assert "You keep sending invalid replies" in server.requests[-1].last

    def test_calls_written_as_json_text_are_calls(self, play, call_format):
        replies = [
            '{"name": "echo", "arguments": {"payload": "<fail/>"}}',
            'Sure:\n```json\n{"name": "echo", "parameters": {"payload": "b"}}\n```',
            '<tool_call>{"name": "echo", "arguments": "{\\"payload\\": \\"c\\"}"}</tool_call>',
            '{"tool_calls": [{"function": {"name": "echo", "arguments": {"payload": "d"}}}]}',
            '<think>{"action": "fail"}</think>{"action": "greet", "name": "e"}',
        ]
        played = play(*map(Loose, replies), DONE, call_format=call_format)
        assert played.outputs[:5] == ["<fail/>", "b", "c", "d", '{"name": "e"}']

    def test_requests_stay_valid_with_user_only_and_a_cut_history(self, play, server, call_format):
        steps = [{"echo": f"{number}"} for number in range(4)]
        run = play(*steps, DONE, call_format=call_format, user_only=True, window=2).run
        assert run.status == "complete"
        assert {request.messages[0]["role"] for request in server.requests} == {"user"}

    def test_the_prompt_matches_its_snapshot(self, space, play, server, call_format):
        """Run with UPDATE_SNAPSHOTS=1 after a deliberate change."""
        echo_greet_fail(space, using=["task", "memory"], guidance=["Remember names."])
        play(ECHO, "Hm.", DONE, call_format=call_format)
        request = server.requests[2]
        shown = {"messages": server.requests[-1].messages, "schema": request.schema}
        sent = json.dumps(shown | {"tools": request.body.get("tools")}, indent=1) + "\n"
        snapshot = SNAPSHOTS / f"{call_format}_request.json"
        if os.environ.get("UPDATE_SNAPSHOTS"):
            snapshot.write_text(sent)
        assert sent == snapshot.read_text()


@pytest.mark.parametrize("call_format", FORMATS)
def test_each_of_several_calls_gets_its_result(play, call_format):
    played = play(Loose([ECHO, {"greet": {}}, {"echo": "ho"}]), DONE, call_format=call_format)
    assert (played.run.status, played.outputs[0], played.outputs[-2]) == ("complete", "hi", "ho")


@pytest.mark.parametrize("scheme", ["openai", "groq"])
@pytest.mark.parametrize("arguments", ['{"payload": ', "[1]"])
def test_a_call_with_broken_json_is_invalid_and_the_model_is_told_why(
    play, server, scheme, arguments
):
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
def test_a_refused_call_format_is_replaced_for_the_rest_of_the_run(play, server, scheme, no_schema):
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


SCHEMA = object_schema(key=text(""), payload=text(""))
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
def test_json_arguments_are_parsed_unchanged_from_surrounding_prose(key, payload, prose):
    args = {"key": key, "payload": payload}
    written = prose + json.dumps({"action": "save", "arguments": args}) + prose
    assert json_text.calls_in(written, ACTIONS) == [{"name": "save", "args": args}]


@given(NOISE, NOISE.filter(lambda body: "</save" not in body), PROSE)
def test_a_call_written_as_xml_is_parsed_back_unchanged(key, body, prose):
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
def test_the_xml_parser_accepts_the_variants_that_models_write(written, args):
    assert xml.calls_in(written, ACTIONS) == [{"name": "save", "args": args}]


def test_a_call_that_was_cut_off_is_never_run():
    assert xml.calls_in("<save>rm -r /tmp/a", ACTIONS)[0]["problem"] == "</save> is missing"
    assert not json_text.calls_in('{"action": "save", "arguments": {"payload": "rm', ACTIONS)
    assert not json_text.calls_in('<think>Perhaps {"action": "save"}, or', ACTIONS)


def test_json_data_with_a_name_key_is_not_taken_for_a_call():
    assert not json_text.calls_in('{"name": "Ann", "age": 3}', ACTIONS)
