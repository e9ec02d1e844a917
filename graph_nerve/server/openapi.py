"""The runs API's OpenAPI document. Its schemas are those of the models that the API uses.

FastAPI would not shorten this: the body of a start depends on the tasklets that are served, and
the refusals, the headers and the event stream would each still have to be described by hand.
"""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, get_args

from pydantic import TypeAdapter

from graph_nerve.core.changes import Status
from graph_nerve.core.events import EVENT
from graph_nerve.core.run import RunSummary
from graph_nerve.server.messages import Accepted, Continue, Resume, RunList, Start
from graph_nerve.server.served import PROMPT, ServedTasklet

USUALLY_LISTED = 50
MOST_LISTED = 500
Json = dict[str, Any]
_TEXT = {"type": "string"}
_REFUSALS = {
    400: "The request is wrong.",
    401: "The token is missing or wrong.",
    403: "This caller may not do that. Most often, it takes an approver.",
    404: "There is no such tasklet, or no such run that this caller may see.",
    409: "The run doesn't wait for this, or is busy. Nothing ran.",
    422: "The Idempotency-Key came with another request before.",
    429: "The server is full or stopping. Nothing was stored, so try again.",
    503: "The store or the queue can't be used.",
}


def describe_api(url: str, tasklets: Mapping[str, ServedTasklet]) -> Json:
    return {
        "openapi": "3.1.0",
        "info": {"title": "graph-nerve runs", "version": version("graph-nerve")},
        "servers": [{"url": url}],
        "security": [{"token": []}],
        "paths": _describe_paths(),
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": _describe_schemas(tasklets),
        },
    }


def _describe_paths() -> Json:
    run_id = [_parameter("id", "path", "The run's whole id.") | {"required": True}]
    key = _parameter("Idempotency-Key", "header", "A repeat gets the first request's run.")
    last = _parameter("Last-Event-ID", "header", "Only the events after the one with this id.")
    statuses = {"type": "array", "items": {"type": "string", "enum": get_args(Status)}}
    count = {"type": "integer", "minimum": 1, "maximum": MOST_LISTED, "default": USUALLY_LISTED}
    filters = [
        _parameter("status", "query", "Only runs with one of these.", statuses),
        _parameter("tasklet", "query", "Only this tasklet's runs."),
        _parameter("limit", "query", "How many runs.", count),
        _parameter("cursor", "query", "The `next` of the list before."),
    ]
    accepted = {"202": _response("The request is stored.", "Accepted")}
    run = {"200": _response("The run, as `--json` prints it.", "RunSummary")}
    runs = {"200": _response("The runs, newest first.", "RunList")}
    stream = {
        "200": {
            "description": "Server-sent events, until the run stops. Each `data` is an `Event`.",
            "content": {"text/event-stream": {"schema": _TEXT}},
        },
        "204": {"description": "The run has stopped, and has no later events."},
    }
    return {
        "/runs": {
            "post": _operation("start_run", [key], accepted, [400, 404, 422, 429], "Start"),
            "get": _operation("list_runs", filters, runs, [400]),
        },
        "/runs/{id}": {"get": _operation("read_run", run_id, run, [404])},
        "/runs/{id}/events": {"get": _operation("follow_run", [*run_id, last], stream, [400, 404])},
        "/runs/{id}/resume": {
            "post": _operation("resume_run", run_id, accepted, [400, 403, 404, 409, 429], "Resume")
        },
        "/runs/{id}/continue": {
            "post": _operation(
                "continue_run", run_id, accepted, [400, 403, 404, 409, 429], "Continue"
            )
        },
        "/runs/{id}/again": {
            "post": _operation("run_again", [*run_id, key], accepted, [400, 404, 409, 429])
        },
        "/runs/{id}/cancel": {"post": _operation("cancel_run", run_id, run, [404])},
    }


def _describe_schemas(tasklets: Mapping[str, ServedTasklet]) -> Json:
    models = Start, Resume, Continue, Accepted, RunList, RunSummary
    adapters: dict[str, TypeAdapter[Any]] = {model.__name__: TypeAdapter(model) for model in models}
    roots, shared = TypeAdapter.json_schemas(
        [(name, "validation", adapter) for name, adapter in (adapters | {"Event": EVENT}).items()],
        ref_template="#/components/schemas/{model}",
    )
    schemas: Json = shared["$defs"] | {"Event": roots["Event", "validation"]}
    schemas["Start"] = {"oneOf": [_describe_start(served) for served in tasklets.values()]}
    error = {"type": "object", "properties": {"message": _TEXT, "code": _TEXT}}
    schemas["Error"] = {"type": "object", "properties": {"error": error}, "required": ["error"]}
    return schemas


def _describe_start(served: ServedTasklet) -> Json:
    """Returns the body that starts one tasklet, with its own inputs."""
    inputs = dict(served.input_schema["properties"])
    needed = served.input_schema.get("required", [])
    properties: Json = {"tasklet": _TEXT | {"const": served.name}}
    required = ["tasklet"]
    if served.takes_prompt:  # The prompt stands beside the inputs, not among them.
        properties[PROMPT] = inputs.pop(PROMPT)
        if PROMPT in needed:
            required.append(PROMPT)
    required_inputs = [name for name in needed if name in inputs]
    properties["inputs"] = served.input_schema | {"properties": inputs, "required": required_inputs}
    if required_inputs:
        required.append("inputs")
    return {
        "title": served.name,
        "description": served.description,
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def _operation(
    name: str, parameters: list[Json], responses: Json, refusals: list[int], body: str = ""
) -> Json:
    refused = {
        str(status): _response(_REFUSALS[status], "Error")
        for status in sorted([401, 503, *refusals])
    }
    return {
        "operationId": name,
        "summary": name.replace("_", " ").capitalize(),
        "parameters": parameters,
        **({"requestBody": {"required": True, "content": _content(body)}} if body else {}),
        "responses": responses | refused,
    }


def _parameter(name: str, place: str, description: str, schema: Json = _TEXT) -> Json:
    return {"name": name, "in": place, "description": description, "schema": schema}


def _response(description: str, schema: str) -> Json:
    return {"description": description, "content": _content(schema)}


def _content(schema: str) -> Json:
    return {"application/json": {"schema": {"$ref": f"#/components/schemas/{schema}"}}}
