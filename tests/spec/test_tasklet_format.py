"""The tasklet format: includes, typed arguments, structured output and pictures."""

import base64
import json

import pytest

from graph_nerve import TaskletError, load
from tests.support import DONE, PNG, action

SCHEMA = {
    "type": "object",
    "properties": {"n": {"$ref": "#/$defs/count"}},
    "required": ["n"],
    "$defs": {"count": {"type": "integer", "minimum": 0.5}},
}


def test_includes_give_text_or_structure_and_their_variables_are_not_expanded(space):
    space.write("parts/text.txt", "\ufeffcosts $PRICE 'x'\r\n")
    space.write("parts/tools.yml", [{"tools": [action("say", "printf [%s] $file://text.txt")]}])
    space.tasklet(
        system_prompt="Know: $file://parts/text.txt.",
        prompt="$file://parts/text.txt $file://none||default $$file://kept",
        tool_box="$file://parts/tools.yml",
    )
    played = space.play({"say": None}, DONE)
    assert "Know: costs $PRICE 'x'." in played.requests[0].system
    assert played.run.goal == "costs $PRICE 'x' default $file://kept"
    assert played.outputs[0] == "[costs $PRICE 'x']"


@pytest.mark.parametrize(
    ("included", "message"),
    [
        (None, r"task.yml:3: can't include"),
        ("- tools:\n  - name: a b\n", r"part.yml:2: 'name'"),
        ("$file://part.yml", "include itself"),
        ("#" * 1_000_001, "1 MB"),
    ],
    ids=["missing", "wrong", "loop", "large"],
)
def test_a_missing_invalid_circular_or_oversized_include_is_refused(space, included, message):
    if included:
        space.write("part.yml", included)
    with pytest.raises(TaskletError, match=message):
        load(space.tasklet(tool_box="$file://part.yml"))


def test_typed_arguments_are_validated_and_get_their_defaults(space):
    args = {
        "count": {"type": "integer", "description": "How many."},
        "mode": {"enum": ["010", "-f"], "default": "010"},
        "dry": {"type": "boolean", "default": False},
    }
    space.tasklet(action("show", "echo", args=args))
    calls = [
        {"count": 2},
        {"count": 1, "mode": "-f", "dry": True},
        {"count": "many"},
        {"count": 1, "mode": "x"},
    ]
    played = space.play(*({"show": call} for call in calls), DONE)
    assert played.outputs[:2] == [
        "--count 2 --mode 010 --dry false",
        "--count 1 --mode -f --dry true",
    ]
    assert played.errors[2:4] == ["invalid", "invalid"]
    assert played.requests[0].tools[-1]["function"]["parameters"]["required"] == ["count"]


@pytest.mark.parametrize("wrong", ["not JSON", '{"n": "one"}', '{"n": 0}'])
def test_a_result_is_asked_for_again_until_it_fits_the_schema_and_is_returned_as_data(space, wrong):
    space.tasklet(action("submit", payload="{}", complete_task=True), output=SCHEMA)
    for name in ("task_complete", "submit"):
        script = space.script({name: wrong}, {name: '```json\n{"n": 3}\n```'})
        printed = space.cli("task.yml", "-G", script, "--json")
        assert (printed.json["result"], printed.json["steps"]) == ({"n": 3}, 2)
    assert json.loads(space.cli("task.yml", "-G", script).out) == {"n": 3}


def test_a_picture_reaches_the_model_but_its_data_stays_out_of_events(space, server):
    encoded = base64.b64encode(PNG).decode()
    space.tasklet(
        action("look", f"echo {encoded}", mime_type="image/png"),
        action("broken", "echo nothing", mime_type="image/png"),
    )
    server.script({"look": {}}, {"broken": {}}, {"task_complete": {"result": "a dot"}})
    played = space.play(generator=server.generator("http"))
    assert played.errors == [None, "failed", None]
    last = server.requests[1].body["messages"][-1]
    assert last["content"][-1]["image_url"]["url"] == f"data:image/png;base64,{encoded}"
    assert encoded not in str(played.events)
