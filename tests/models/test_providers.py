"""Each provider's real client, against the loopback server."""

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_openai import ChatOpenAI

import graph_nerve
from graph_nerve.core.errors import SetupError
from graph_nerve.models.generators import parse_generator
from graph_nerve.models.keys import KEY_VARIABLES
from graph_nerve.models.providers import PROVIDERS
from tests.support import DONE, action
from tests.support.server import Raw, error

CLIENTS = ["openai", "groq", "ollama"]
PATHS = {
    "ollama": "/api/chat",
    "groq": "/openai/v1/chat/completions",
    "azure": "/openai/v1/chat/completions",
    "openrouter": "/api/v1/chat/completions",
    "fireworks": "/inference/v1/chat/completions",
}


@pytest.fixture(autouse=True)
def tasklet(space):
    space.tasklet(action("echo", payload="text"), using=["task"])


def failure(printed):
    """Asserts that the run failed with a one-line reason, and returns that reason."""
    assert (printed.code, printed.json["status"]) == (3, "failed")
    reason = printed.json["reason"]
    assert "\n" not in reason
    assert printed.err.count(reason) == 1
    return reason


@pytest.mark.parametrize("scheme", sorted(PROVIDERS.keys() - {"local", "replay", "https"}))
def test_each_scheme_runs_on_another_host_with_no_vendors_key(space, server, monkeypatch, scheme):
    ours = {"GRAPH_NERVE_API_KEY", "GRAPH_NERVE_DB"}
    for name in {*KEY_VARIABLES, "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"} - ours:
        monkeypatch.setenv(name, "meant-for-another")
    server.script({"echo": "hi"}, DONE)
    run = space.play(generator=server.generator(scheme, "org/m:7b")).run
    assert (run.status, run.result) == ("complete", "done")
    assert (run.usage.input_tokens, run.usage.output_tokens) == (200, 20)
    request = server.requests[-1]
    assert request.path == PATHS.get(scheme, "/v1/chat/completions")
    assert request.body["model"] == PROVIDERS[scheme].model_prefix + "org/m:7b"
    assert request.last == "hi"
    assert "meant-for-another" not in str(request.headers)


@pytest.fixture
def sdk_headers(space, server, monkeypatch):
    """Runs a generator until the vendor's SDK has sent a request, and returns its headers."""
    seen = []

    def answer(request):
        if "x-stainless-lang" not in request.headers:  # OpenAI's SDK is used only for this API.
            return error(400, "use the Responses API")(request)
        seen.append(request.headers)
        return error(401, "no")(request)

    def play(generator):
        space.play(generator=generator)
        [headers] = seen
        return headers

    monkeypatch.setattr(server, "_answer", answer)
    return play


@pytest.mark.parametrize("spell", [str, str.lower])
@pytest.mark.parametrize("scheme", ["anthropic", "groq", "openai"])
def test_a_vendors_custom_headers_go_to_no_other_host(
    sdk_headers, server, monkeypatch, scheme, spell
):
    names = "X-Team", "Authorization", "X-Api-Key", "Content-Type"
    lines = [f"{spell(name)}: meant-for-another" for name in names]
    monkeypatch.setenv(f"{scheme.upper()}_CUSTOM_HEADERS", "\n".join(lines))
    for name in ("ANTHROPIC_AUTH_TOKEN", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "meant-for-another")
    headers = sdk_headers(server.generator(scheme))
    assert "meant-for-another" not in str(headers)
    assert str(headers).count(server.key) == 1
    assert headers["content-type"] == "application/json"


@pytest.mark.parametrize("scheme", ["anthropic", "groq", "openai"])
def test_a_vendors_custom_headers_go_where_its_key_goes(sdk_headers, server, monkeypatch, scheme):
    monkeypatch.setenv(PROVIDERS[scheme].keys[0], "the-vendors-key")
    monkeypatch.setenv(PROVIDERS[scheme].url_variable, f"http://{server.address}")
    monkeypatch.setenv(f"{scheme.upper()}_CUSTOM_HEADERS", "X-Team: blue")
    assert sdk_headers(f"{scheme}://m")["x-team"] == "blue"


@pytest.mark.parametrize("scheme", ["http", "groq", "mistral"])
def test_a_custom_server_needs_no_key_and_never_gets_the_openai_key(
    space, server, monkeypatch, scheme
):
    generator = server.generator(scheme)
    monkeypatch.delenv("GRAPH_NERVE_API_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-another")
    server.key = "no-key"
    server.script(DONE)
    assert space.play(generator=generator).run.status == "complete"


@pytest.mark.parametrize(
    ("scheme", "variable", "value"),
    [
        ("openai", "OPENAI_BASE_URL", "http://{}/v1"),
        ("groq", "GROQ_BASE_URL", "http://{}"),
        ("groq", "GROQ_BASE_URL", "http://{}/openai/v1/"),
        ("ollama", "OLLAMA_HOST", "http://{}"),
        ("ollama", "OLLAMA_HOST", "{}"),
        ("azure", "AZURE_OPENAI_ENDPOINT", "http://{}/"),
        ("azure", "AZURE_OPENAI_ENDPOINT", "http://{}/openai/deployments/x?api-version=1"),
    ],
)
def test_a_providers_url_variable_sets_the_server_address(
    space, server, monkeypatch, scheme, variable, value
):
    server.key = "the-vendors-key"
    monkeypatch.setenv(PROVIDERS[scheme].keys[0], server.key)
    monkeypatch.setenv("GRAPH_NERVE_API_KEY", "meant-for-another")
    monkeypatch.setenv(variable, value.format(server.address))
    server.script(DONE)
    assert space.play(generator=f"{scheme}://gpt-5-pro").run.status == "complete"
    assert server.requests[0].path == PATHS.get(scheme, "/v1/chat/completions")


@pytest.mark.parametrize(
    ("text", "model", "url"),
    [
        ("ollama://qwen3:8b", "qwen3:8b", "http://127.0.0.1:11434"),
        ("ollama://qwen3@box", "qwen3", "http://box:11434"),
        ("ollama://qwen3@[::1]:9", "qwen3", "http://[::1]:9"),
        ("openai://m@box", "m", "https://box:443/v1"),
        ("fireworks://accounts/me/m", "accounts/me/m", "https://api.fireworks.ai/inference/v1"),
        ("https://box/api/v2/#org/m", "org/m", "https://box/api/v2"),
        ("http://box:8080", "", "http://box:8080/v1"),
    ],
)
def test_a_generator_is_parsed_into_a_model_and_a_url(text, model, url):
    generator = parse_generator(text)
    assert (generator.model, generator.url) == (model, url)


@pytest.mark.parametrize(
    ("text", "cure"),
    [("qwen3", "scheme://model"), ("olama://m", "ollama"), ("http://me@box", "API_KEY")],
)
def test_a_wrong_generator_is_a_usage_error(space, text, cure):
    printed = space.cli("run", "task.yml", "-G", text)
    assert printed.code == 2
    assert cure in printed.err


def test_a_generator_with_no_model_uses_the_first_that_the_server_lists(space, server):
    server.script(DONE)
    space.play(generator=server.generator("http", ""))
    assert server.requests[0].body["model"] == "first-listed"


def test_the_generator_comes_from_the_flag_then_the_tasklet_then_the_environment(
    space, server, monkeypatch
):
    monkeypatch.setenv("NERVE_GENERATOR", server.generator(model="environment"))
    space.tasklet(file="own.yml", using=["task"], generator=server.generator(model="tasklet"))
    server.script(DONE, DONE, DONE)
    space.cli("run", "own.yml", "-G", server.generator(model="flag"))
    space.cli("run", "own.yml")
    space.cli("run", "task.yml")
    assert [r.body["model"] for r in server.requests] == ["flag", "tasklet", "environment"]


@pytest.mark.parametrize(("scheme", "temperature"), [("openai", 0.4), ("groq", 0), ("ollama", 0)])
def test_a_temperature_is_sent_when_set(space, server, scheme, temperature):
    server.sampling = {"temperature": temperature}
    server.script(DONE)
    played = space.play(generator=server.generator(scheme), temperature=temperature)
    assert played.run.status == "complete"


@pytest.mark.parametrize("scheme", ["openai", "groq"])
def test_a_missing_key_is_named(space, server, monkeypatch, scheme):
    monkeypatch.setenv(PROVIDERS[scheme].url_variable, server.url)
    reason = failure(space.cli("run", "task.yml", "--json", "-G", f"{scheme}://m"))
    assert f"set {scheme.upper()}_API_KEY" in reason
    assert not server.requests


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("openai://m", "vendors"),
        ("openai://m@API.openai.com", "vendors"),
        ("openai://m@gateway:8000", "vendors"),
        ("ollama://m@ollama.com:443", "vendors"),
        ("openai://m@gateway:8001", "others"),
        ("openai://m@api.openai.com:80", "others"),
        ("openai://m@api.openai.com.example", "others"),
        ("ollama://m@box", "others"),
    ],
)
def test_a_vendors_key_is_for_the_vendor_and_its_address_variable(monkeypatch, text, key):
    monkeypatch.setenv("OPENAI_API_KEY", "vendors")
    monkeypatch.setenv("OLLAMA_API_KEY", "vendors")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://gateway:8000/v1")
    monkeypatch.setenv("GRAPH_NERVE_API_KEY", "others")
    assert parse_generator(text).key() == key


@pytest.mark.parametrize("scheme", ["openai", "ollama"])
def test_an_embedder_on_another_host_gets_no_vendors_key(
    space, embeddings, index, monkeypatch, scheme
):
    monkeypatch.setenv(PROVIDERS[scheme].keys[0], "meant-for-another")
    space.write("docs/a.txt", "Cats chase mice.")
    index(f"{scheme}://words@{embeddings.address}")
    assert {request.headers["authorization"] for request in embeddings.requests} == {
        "Bearer no-key"
    }


def test_a_key_is_read_from_either_of_its_providers_variables(monkeypatch):
    generator = parse_generator("fireworks://m")
    with pytest.raises(SetupError, match="set LLM_FIREWORKS_KEY or FIREWORKS_API_KEY"):
        generator.key()
    monkeypatch.setenv("FIREWORKS_API_KEY", "second\n")
    assert generator.key() == "second"


@pytest.mark.parametrize("scheme", CLIENTS)
def test_a_stopped_server_is_not_retried(space, server, scheme):
    server.close()
    printed = space.cli("run", "task.yml", "--json", "-G", server.generator(scheme))
    assert server.address in failure(printed)
    assert ("`ollama serve`" if scheme == "ollama" else "start it") in failure(printed)
    assert "retry" not in printed.err


@pytest.mark.parametrize(
    ("scheme", "reply", "cure"),
    [
        ("ollama", error(404, "model 'm' not found"), "`ollama pull m`"),
        ("openai", error(404, "No `m`\nhere.", "model_not_found"), "check its name"),
        ("groq", error(400, "It is retired.", "model_decommissioned"), "check its name"),
    ],
)
def test_an_unknown_model_fails_the_run_and_says_what_to_do(space, server, scheme, reply, cure):
    server.shown = Raw(404, {"error": "model 'm' not found"})
    server.script(reply)
    assert cure in failure(space.cli("run", "task.yml", "--json", "-G", server.generator(scheme)))


@pytest.mark.parametrize("payload", ['{"a": 1.0,  "b": null}', "[1,2]", "{'a': 1}", "007"])
def test_a_json_payload_stays_text_through_ollama(space, server, payload):
    server.script({"echo": payload}, DONE)
    assert space.play(generator=server.generator("ollama")).outputs[0] == payload
    [call] = server.requests[1].messages[2]["tool_calls"]
    assert call["function"]["arguments"] == {"payload": payload}


@pytest.mark.parametrize(
    ("longest", "asked", "sent"), [(None, None, 8192), (4096, None, 4096), (99_999, 20_000, 20_000)]
)
def test_ollama_is_told_the_context_window(space, server, longest, asked, sent):
    server.shown = {"model_info": {"llama.context_length": longest}}
    server.script(DONE)
    space.play(generator=server.generator("ollama"), context_window=asked)
    assert server.requests[0].body["options"]["num_ctx"] == sent


def test_ollamas_key_is_masked_like_the_others(space, server, monkeypatch):
    generator, server.key = server.generator("ollama"), "key-of-ollama-0123456789"
    monkeypatch.setenv("OLLAMA_API_KEY", server.key)
    monkeypatch.setenv("OLLAMA_HOST", server.address)
    server.script(error(401, f"{server.key} is wrong"))
    printed = space.cli("run", "task.yml", "--json", "-G", generator)
    assert "check OLLAMA_API_KEY" in failure(printed)
    assert server.key not in printed.out + printed.err


def test_a_langchain_model_is_a_generator(space, server):
    server.key = "mine"
    server.script({"echo": "hi"}, DONE)
    chat = ChatOpenAI(model="m", base_url=f"{server.url}/v1", api_key="mine")
    assert space.play(generator=chat).outputs[0] == "hi"


def test_any_langchain_chat_model_is_a_generator(space):
    model = GenericFakeChatModel(messages=iter(["<task_complete>hi</task_complete>"]))
    assert graph_nerve.run(space.tasklet(), generator=model).result == "hi"
