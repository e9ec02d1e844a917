"""The demo, on the embedded default model."""

import json
import re

import pytest

from graph_nerve.core.settings import DEFAULT_MODELS

pytestmark = pytest.mark.live


def test_the_demo_names_the_process_that_uses_the_most_ram(space, model_cache):
    printed = space.cli("run", "demo", "--json", "--record-to", "events.jsonl")
    assert printed.code == 0, printed.err
    assert printed.json["generator"] in DEFAULT_MODELS
    events = map(json.loads, space.read("events.jsonl").splitlines())
    listings = [
        event["content"]
        for event in events
        if event["type"] == "action_finished" and event["name"] == "list_processes"
    ]
    name, megabytes = re.match(r"(.+) \(pid \d+\): (\d+) MB", listings[-1]).groups()
    answer = printed.json["result"]
    assert name.lower() in answer.lower()
    assert megabytes in answer.replace(",", "")
