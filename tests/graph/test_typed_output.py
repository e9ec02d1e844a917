"""A tasklet with an `output` and no actions, through each real client."""

import json

import pytest

from tests.support import MODELS, action
from tests.support.server import error

LABEL = {"enum": ["spam", "ham"], "description": "The kind of mail."}
SCHEMA = {"type": "object", "properties": {"label": LABEL}, "required": ["label"]}
SPAM = {"label": "spam"}
ANSWER = json.dumps(SPAM)
CLIENTS = {"azure": "m", "anthropic": MODELS["anthropic"], "groq": "m", "ollama": "m", "http": "m"}
CLIENTS["openai"] = MODELS["openai"]  # It moves to the Responses API.
EACH_CLIENT = pytest.mark.parametrize("client", CLIENTS)


@pytest.fixture
def play(space, vendors):
    def play(client, *replies, output=SCHEMA, actions=(), keys=None, **options):
        space.tasklet(*actions, using=[], output=output, **keys or {})
        vendors.script(*replies)
        return space.play(generator=vendors.generator(client, CLIENTS[client]), **options)

    return play


def schema_in(request):
    body = request.body
    form = body.get("output_config") or body.get("text") or {}
    return request.schema or form.get("format", {}).get("schema")


def is_in_prompt(request):
    return "fits this schema" in json.dumps(request.body)


def holding(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


@EACH_CLIENT
@pytest.mark.parametrize("options", [{}, {"on_delta": lambda _: None}], ids=["whole", "streamed"])
def test_it_takes_one_request(play, vendors, client, options):
    run = play(client, ANSWER, **options).run
    assert (run.status, run.result) == ("complete", SPAM), run.reason
    [request] = vendors.requests
    assert schema_in(request)["properties"] == SCHEMA["properties"]
    assert not request.body.get("tools")


@EACH_CLIENT
def test_the_prompt_has_the_schema_unless_the_vendor_itself_shows_it(play, vendors, client):
    """At an address of the user's, `openai://` may be any server, which may only enforce it."""
    play(client, ANSWER)
    assert is_in_prompt(vendors.requests[0]) == (client != "azure")


@pytest.mark.parametrize(
    ("client", "status", "message"),
    [
        ("openai", 400, "'text.format' of type 'json_schema' is not supported with this model."),
        ("azure", 400, "'response_format' of type 'json_schema' is not supported with this model."),
        ("anthropic", 400, "'claude-3-haiku-20240307' does not support output format."),
        ("anthropic", 400, "output_config.format.schema: Circular reference detected."),
        ("anthropic", 400, "Schema is too complex for compilation."),
        ("groq", 400, "This model does not support response format `json_schema`."),
        ("ollama", 500, "invalid JSON schema in format"),
        ("http", 422, "response_format is not available"),
    ],
)
def test_a_schema_that_is_refused_goes_into_the_prompt(play, vendors, client, status, message):
    played = play(client, error(status, message), ANSWER)
    assert (played.run.status, played.run.result) == ("complete", SPAM), played.run.reason
    assert is_in_prompt(vendors.requests[1]) and not schema_in(vendors.requests[1])
    assert "refuses the schema" in played.of("notice")[-1].text


@EACH_CLIENT
def test_a_schema_may_have_defs(play, vendors, client):
    output = holding(mail={"$ref": "#/$defs/Mail"}) | {"$defs": {"Mail": SCHEMA}}
    assert play(client, json.dumps({"mail": SPAM}), output=output).run.result == {"mail": SPAM}
    [request] = vendors.requests
    assert schema_in(request)["$defs"]["Mail"]["required"] == ["label"]


@EACH_CLIENT
def test_a_schema_that_is_no_object_goes_into_the_prompt(play, vendors, client):
    output = {"type": "array", "items": {"type": "integer"}}
    assert play(client, "[1, 2]", output=output).run.result == [1, 2]
    [request] = vendors.requests
    assert is_in_prompt(request) and not schema_in(request)


@pytest.mark.parametrize(("reply", "result"), [('"Oslo"', "Oslo"), ("Oslo", "Oslo"), ("42", "42")])
def test_a_string_may_come_as_json_or_bare(play, reply, result):
    assert play("http", reply, output={"type": "string"}).run.result == result


@EACH_CLIENT
def test_an_invalid_answer_is_explained_and_an_empty_one_is_no_answer(play, vendors, client):
    run = play(client, '{"label": "eggs"}', "", ANSWER).run
    assert (run.status, run.result, run.steps) == ("complete", SPAM, 3), run.reason
    assert "its result is wrong" in json.dumps(vendors.requests[1].body)
    assert all(map(schema_in, vendors.requests))


@pytest.mark.parametrize("reply", ["", "No idea."])
def test_a_model_that_never_fits_the_schema_is_stuck(play, reply):
    assert play("http", *[reply] * 20, max_iterations=20).run.status == "stuck"


@EACH_CLIENT
def test_with_actions_the_last_text_is_the_data(play, vendors, client):
    given = {"actions": [action("echo", payload="x")], "keys": {"ends_on": "text"}}
    assert play(client, {"echo": {"payload": "hi"}}, ANSWER, **given).run.result == SPAM
    assert [(is_in_prompt(one), schema_in(one)) for one in vendors.requests] == [(True, None)] * 2


def test_anthropic_gets_no_bounds_but_the_answer_is_held_to_them(play, vendors):
    output = holding(score={"type": "integer", "minimum": 1, "maximum": 10})
    run = play("anthropic", '{"score": 11}', '{"score": 10}', output=output).run
    assert (run.result, run.steps) == ({"score": 10}, 2), run.reason
    assert "maximum: 10" in schema_in(vendors.requests[0])["properties"]["score"]["description"]


@pytest.mark.parametrize(
    "counts",
    [
        {"type": "object", "additionalProperties": {"type": "integer"}},
        {"anyOf": [{"type": "object"}, {"type": "null"}]},
        {"description": "Anything."},
    ],
)
def test_anthropic_is_not_sent_a_schema_that_closing_would_empty(play, vendors, counts):
    run = play("anthropic", '{"counts": {"a": 1}}', output=holding(counts=counts)).run
    assert (run.result, sum(run.usage.requests.values())) == ({"counts": {"a": 1}}, 1), run.reason
    assert is_in_prompt(vendors.requests[0]) and not schema_in(vendors.requests[0])


@pytest.mark.parametrize(
    ("client", "options", "field", "kept"),
    [
        ("anthropic", {"reasoning_effort": "low"}, "output_config", "effort"),
        (
            "anthropic",
            {"model_options": {"output_config": {"effort": "low"}}},
            "output_config",
            "effort",
        ),
        ("openai", {"model_options": {"text": {"verbosity": "low"}}}, "text", "verbosity"),
    ],
)
def test_the_schema_shares_its_field_with_other_settings(
    play, vendors, client, options, field, kept
):
    play(client, ANSWER, **options)
    [request] = vendors.requests
    assert request.body[field][kept] == "low" and schema_in(request)


@pytest.mark.parametrize("reply", [f"```json\n{ANSWER}\n```", f"<think>A {{b}}.</think>\n{ANSWER}"])
def test_a_server_that_ignores_the_schema_may_wrap_the_answer(play, reply):
    run = play("http", reply).run
    assert (run.result, run.steps) == (SPAM, 1)


def test_an_answer_that_was_cut_off_is_not_the_result_even_if_it_fits(play, vendors):
    vendors.finish.append("length")
    assert play("http", '{"label": "ham"}', ANSWER).run.result == SPAM
