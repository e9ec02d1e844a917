"""Spans, as the real OTLP exporter sends them to a loopback collector."""

import json
import os
import socket
import subprocess
import sys
import time
from unittest.mock import ANY

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support import DONE, action, loopback

CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@pytest.fixture
def trace(space):
    """Runs the command, and returns its spans by their paths from the root."""

    def run(*words, **env):
        spans = {}

        def collect(method, path, body):
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                spans.update({s.span_id: s for scope in resource.scope_spans for s in scope.spans})
            return 200, {}, b""

        def path(span):
            return [*path(spans[span.parent_span_id]), span.name] if span.parent_span_id else []

        with loopback(collect) as address:
            env = os.environ | env | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}"}
            assert "Traceback" not in space.spawn(*words, env=env).communicate(timeout=60)[1]
        return [(" > ".join(path(span)), span) for span in spans.values()]

    return run


def facts(span):
    return {one.key: one.value.string_value or one.value.int_value for one in span.attributes}


def test_spans_follow_stages_items_requests_and_actions_across_a_resume(space, trace):
    space.tasklet(action("send", "echo private", confirm=True), action("fail", "false"))
    space.write("flow.yml", {"tasks": {"task": {"for_each": [1, 2], "max_parallel": 2}}})
    script = space.script({"fail": None}, {"send": None}, DONE)
    first = trace("flow.yml", "-G", script, "--run-id", "r")
    spans, agent = dict(first), "stage task > item task > invoke_agent work"
    chat = f"{agent} > chat {space.folder / 'script.yml'}"
    assert (spans[""].name, facts(spans[""])["graph_nerve.status"]) == (
        "invoke_workflow flow",
        "paused",
    )
    assert [path for path, _ in first].count(chat) == 4
    assert len({span.parent_span_id for path, span in first if path == chat}) == 2
    assert facts(spans[chat])["gen_ai.usage.input_tokens"] > 0
    assert facts(spans[f"{agent} > execute_tool fail"])["error.type"] == "failed"
    assert facts(spans[""])["gen_ai.workflow.name"] == "flow"
    later = dict(trace("resume", "r", "--yes"))
    assert facts(later[f"{agent} > execute_tool send"])["gen_ai.conversation.id"] == "r"
    assert "." not in facts(later[f"{agent} > execute_tool send"])["gen_ai.tool.call.id"]
    assert "private" not in str([first, later]) and "Do it" not in str([first, later])


def test_content_is_sent_only_on_request_and_then_masked(space, trace):
    space.tasklet(action("show", "echo pin $PIN"), secrets=["PIN"])
    script = space.script({"show": None}, DONE)
    spans = trace("task.yml", "-G", script, "-DPIN=4711x", **{CONTENT: "true"})
    shown = facts(dict(spans)["execute_tool show"])["gen_ai.tool.call.result"]
    asked = json.loads(facts(spans[0][1])["gen_ai.input.messages"])
    assert (shown, "4711x" in str(spans)) == ("pin [secret PIN]", False)
    assert "Do it." in asked[0]["parts"][0]["content"]
    identity = facts(dict(spans)["execute_tool show"])["gen_ai.tool.call.id"]
    *_, last = (facts(span) for path, span in spans if path.startswith("chat"))
    assert [one["parts"] for one in json.loads(last["gen_ai.input.messages"])[1:]] == [
        [{"type": "tool_call", "id": identity, "name": "show", "arguments": {}}],
        [{"type": "tool_call_response", "id": identity, "response": ANY}],
    ]
    assert "show" in [tool["name"] for tool in json.loads(last["gen_ai.tool.definitions"])]


@pytest.mark.parametrize(("is_listening", "seconds"), [(False, 1.5), (True, 3)])
def test_a_dead_collector_neither_fails_nor_holds_up_a_run(space, is_listening, seconds):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if is_listening:
            dead.listen()
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{dead.getsockname()[1]}"}
        process = space.spawn(space.tasklet(), "-G", space.script(DONE), env=os.environ | env)
        assert process.stdout.readline() == "done\n"
        ended = time.monotonic()
        assert (process.wait(30), time.monotonic() - ended < seconds) == (0, True)


def test_a_wrong_setting_is_a_warning(space, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "carrier-pigeon")
    printed = space.cli(space.tasklet(), "-G", space.script(DONE))
    assert (printed.code, "this run is not traced" in printed.err) == (0, True)


def test_a_programs_own_provider_gets_the_spans_under_its_own(space):
    program = """
import asyncio, sys, graph_nerve
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
trace.set_tracer_provider(provider := TracerProvider())
show = lambda span: f"{span.name} {span.context.trace_id}\\n"
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter(formatter=show)))
with trace.get_tracer("app").start_as_current_span("request"):
    asyncio.run(graph_nerve.arun("task.yml", generator=sys.argv[1]))
"""
    space.tasklet(name="helper")
    words = [sys.executable, "-c", program, space.script(DONE)]
    lines = subprocess.check_output(words, text=True).splitlines()
    assert (
        lines[-2].startswith("invoke_agent helper") and len({one.split()[-1] for one in lines}) == 1
    )
