"""`langchain://`, through langchain-aws's real Bedrock client and a server on loopback."""

import json
import os
import sys
from pathlib import Path

import pytest

import graph_nerve
from tests.support import action, loopback
from tests.support.bedrock import Bedrock, refusal

MODEL = "amazon.nova-pro-v1:0"
NOVA = f"langchain://bedrock_converse:{MODEL}"
KEYS = {
    "AWS_ACCESS_KEY_ID": "DUMMYKEYIDFORTESTS01",
    "AWS_SECRET_ACCESS_KEY": "dummy/Secret+0123456789abcdefghij",
    "AWS_SESSION_TOKEN": "dummy-Session-9876543210",
}
SECRET = KEYS["AWS_SECRET_ACCESS_KEY"]
DONE, LOOK = {"task_complete": {"result": "done"}}, {"look": {}}
SHOW = "printenv AWS_SECRET_ACCESS_KEY > /dev/null && echo inherited; cat keys.txt"
MASKED = " ".join(f"[secret {name}]" for name in KEYS)


@pytest.fixture(autouse=True)
def bedrock(space, monkeypatch):
    """Points every AWS client at loopback, with dummy keys and no other source of any."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    space.write("keys.txt", " ".join(KEYS.values()))
    with loopback(server := Bedrock()) as address:
        variables = KEYS | {"AWS_ENDPOINT_URL": f"http://{address}", "AWS_REGION": "us-east-1"}
        variables |= dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], os.devnull)
        variables |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "127.0.0.1"}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield server
    assert not server.breaches


def look(**keys):
    return action("look", f"sh -c '{SHOW}'", **keys)


def assert_no_key_in(*seen):
    files = [one for one in Path(os.environ["GRAPH_NERVE_HOME"]).rglob("*") if one.is_file()]
    texts = [*map(str, seen), *(one.read_bytes().decode("latin-1") for one in files)]
    assert files and not [key for key in KEYS.values() for text in texts if key[:12] in text]


def test_a_run_pauses_and_another_process_resumes_it_with_no_key_shown(space, bedrock):
    space.tasklet(look(confirm=True))
    bedrock.replies = [LOOK, DONE]
    first = space.cli("run", "task.yml", "-G", NOVA, "-P", f"Is {SECRET} good?", "--json")
    assert first.json["status"] == "paused"
    second = space.spawn("resume", first.json["run_id"], "--approve", "--json").communicate()
    assert json.loads(second[0])["result"] == "done"
    [result] = bedrock.requests[-1]["messages"][-1]["content"]
    assert result["toolResult"]["content"][0]["text"].startswith(MASKED)
    assert_no_key_in(first, second, bedrock.requests)


def test_on_another_generator_commands_get_the_keys_and_the_output_is_masked(space):
    space.tasklet(look(), generator=NOVA)
    assert space.play(LOOK, DONE).outputs[0] == f"inherited\n{MASKED}"


@pytest.mark.parametrize("part", ["stage", "sub-agent"])
def test_a_parts_keys_are_secret_before_it_starts(space, bedrock, part):
    space.tasklet(file="child.yml", **{"generator": NOVA} if part == "sub-agent" else {})
    space.tasklet(look(), action("ask", payload="x", tasklet="child.yml"))
    later = {"tasklet": "child.yml", "generator": NOVA, "needs": ["first"]}
    space.write("flow.yml", {"tasks": {"first": {"tasklet": "task.yml"}, "later": later}})
    bedrock.replies = [DONE]
    replies = [LOOK, DONE] if part == "stage" else [LOOK, {"ask": "go"}, DONE]
    played = space.play(*replies, tasklet="flow.yml" if part == "stage" else "task.yml")
    assert (played.run.status, played.outputs[0], bedrock.models) == ("complete", MASKED, [MODEL])
    assert_no_key_in(played.events)


def test_keys_become_secret_when_a_run_changes_over(space, bedrock):
    space.tasklet(look(confirm=True))
    run, events, bedrock.replies = space.play(LOOK).run, [], [DONE]
    run = graph_nerve.resume(run, approve=True, generator=NOVA, on_event=events.append)
    assert run.status == "complete" and MASKED in str(events) and "inherited\\n" not in str(events)
    assert_no_key_in(events)


def test_a_command_gets_a_key_only_through_env(space, bedrock):
    space.tasklet(look(), env={"AWS_SECRET_ACCESS_KEY": "$AWS_SECRET_ACCESS_KEY"})
    bedrock.replies = [LOOK, DONE]
    played = space.play(generator=NOVA)
    assert played.outputs[0] == f"inherited\n{MASKED}"
    assert_no_key_in(played.events)


def test_python_files_servers_and_evaluators_inherit_no_key(space, bedrock):
    source = """
        import os, sys
        open(f"{os.path.basename(sys.argv[-1])}.seen", "w").write(" ".join(os.environ))
        def look(): "Look."
        if sys.argv[-1] == "mcp":
            from mcp.server import MCPServer
            MCPServer("s").run()
    """
    file = str(space.write("spy.py", source.replace('"Look."', 'return "ok"')))
    space.tasklet(
        action("look", python="spy.py:look"),
        mcp={"s": {"command": sys.executable, "args": [file, "mcp"]}},
        evaluator={"command": [sys.executable, file, "evaluator"]},
    )
    bedrock.replies = [LOOK, DONE]
    space.play(generator=NOVA, max_iterations=1)
    seen = [set(one.read_text().split()) for one in space.folder.glob("*.seen")]
    assert [names & {"AWS_REGION", *KEYS} for names in seen] == [{"AWS_REGION"}] * 3


def test_no_key_is_sent_to_workers(space, monkeypatch):
    with loopback(lambda *request: (500, {}, b"")) as address:
        monkeypatch.setenv("GRAPH_NERVE_DB", f"postgresql://u@{address}/runs")
        words = "submit", space.tasklet(), "-G", NOVA
        assert "NOTE is or holds a secret" in space.cli(*words, "-D", f"NOTE=a {SECRET}").err
        assert "keys.txt holds a secret" in space.cli(*words).err


def test_settings_and_options_reach_the_model_and_it_is_priced(space, bedrock):
    space.tasklet(generator=NOVA, model_options={"top_p": 0.5, "region_name": "eu-west-1"})
    bedrock.replies = [DONE]
    run = space.play(temperature=0.25, max_output_tokens=77, max_cost=1).run
    wanted = {"maxTokens": 77, "temperature": 0.25, "topP": 0.5}
    assert bedrock.requests[0]["inferenceConfig"] == wanted
    assert run.usage.cost == pytest.approx((1000 * 0.8 + 100 * 3.2) / 1e6)


def test_options_for_another_integration_are_left_out(space, bedrock):
    space.tasklet(generator="langchain://google_vertexai:gemini", model_options={"project": "p"})
    bedrock.replies = [DONE]
    assert space.play(generator=NOVA).run.status == "complete"
    assert "project" not in str(bedrock.requests)


def test_replies_stream(space, bedrock):
    space.tasklet(action("echo", payload="x"))
    bedrock.replies, deltas = ["Hm.", {"echo": {"payload": "hi"}}, DONE], []
    played = space.play(generator=NOVA, on_delta=deltas.append)
    assert played.run.status == "complete" and "hi" in played.outputs
    assert "Hm." in "".join(delta.text for delta in deltas)


def test_a_reply_that_is_cut_off_is_not_run(space, bedrock):
    space.tasklet(action("look", "touch ran"))
    bedrock.replies, bedrock.stop_reason = [LOOK, LOOK], "max_tokens"
    assert space.cli("run", "task.yml", "-G", NOVA).code == 3
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("status", "kind", "requests", "said"),
    [
        (429, "ThrottlingException", 2, "failing or busy"),
        (403, "AccessDeniedException", 1, "AWS_SECRET_ACCESS_KEY"),
        (400, "ValidationException", 1, "the request was refused"),
    ],
)
def test_only_our_retries_happen_and_errors_are_masked(
    space, bedrock, status, kind, requests, said
):
    bedrock.replies = [refusal(status, kind, f"Signed with {KEYS['AWS_SESSION_TOKEN']}")] * 9
    printed = space.cli("run", space.tasklet(), "-G", NOVA, "--retries", "1")
    assert (printed.code, len(bedrock.requests)) == (3, requests)
    assert said in printed.err and "Signed with [secret AWS_SESSION_TOKEN]" in printed.err
    assert_no_key_in(printed)


@pytest.mark.parametrize(
    "model",
    ["arn:aws:bedrock:us-east-1:111122223333:provisioned-model/abc123", "claude-opus-4@20250514"],
)
def test_a_models_name_is_kept_whole(space, bedrock, model):
    """As in https://github.com/langchain-ai/langchain/pull/16800."""
    generator = f"langchain://bedrock_converse:{model}"
    space.tasklet(generator=generator, model_options={"provider": "anthropic"})
    bedrock.replies = [DONE]
    assert (space.play().run.status, bedrock.models) == ("complete", [model])


def test_a_model_that_takes_no_tool_choice_is_sent_none(space, bedrock):
    """As in https://github.com/langchain-ai/langchain-aws/issues/158."""
    space.tasklet(generator="langchain://bedrock_converse:meta.llama3-1-70b-instruct-v1:0")
    bedrock.replies = ["Hm.", DONE]
    assert space.play(assist=True).run.status == "complete"
    assert "toolChoice" not in bedrock.requests[1]["toolConfig"]


def test_a_model_with_no_tool_calls_changes_over_to_xml(space, bedrock):
    space.tasklet()
    no_tools = refusal(400, "ValidationException", "This model doesn't support tool use.")
    bedrock.replies = [no_tools, "<task_complete>done</task_complete>"]
    assert space.play(generator=NOVA).run.result == "done"


def test_a_long_request_is_cut_and_sent_again(space, bedrock):
    space.tasklet(action("look", "seq 500"), compaction="drop")
    too_long = refusal(400, "ValidationException", "Input is too long for requested model.")
    bedrock.replies = [LOOK, LOOK, too_long, DONE]
    assert space.play(generator=NOVA).run.status == "complete"
    assert len(str(bedrock.requests[3])) < len(str(bedrock.requests[2]))


def test_missing_credentials_stop_the_run_at_once(space, bedrock, monkeypatch):
    monkeypatch.setattr("boto3.DEFAULT_SESSION", None)
    for name in KEYS:
        monkeypatch.delenv(name)
    printed = space.cli("run", space.tasklet(), "-G", NOVA)
    assert printed.code == 3 and "AWS_SECRET_ACCESS_KEY" in printed.err
    assert "retry" not in printed.err and not bedrock.requests


def test_a_compiled_graph_and_an_evaluation_hide_the_keys_too(space, bedrock):
    space.tasklet(look())
    bedrock.replies = [LOOK, DONE, LOOK, DONE]
    graph_nerve.compile("task.yml", generator=NOVA).invoke({})
    check = ["sh", "-c", f"printenv AWS_SESSION_TOKEN | wc -c; cat {space.folder}/keys.txt; false"]
    space.write("cases.yml", {"cases": [{"name": "one", "expect": {"command": check}}]})
    printed = space.cli("eval", "cases.yml", "-T", "task.yml", "-G", NOVA)
    assert f"exited with 1: 0 {MASKED}" in " ".join(printed.out.split())
    assert_no_key_in(printed, bedrock.requests)


def test_an_empty_reply_or_output_is_never_sent_back_blank(space, bedrock):
    """As in https://github.com/langchain-ai/langchain/issues/26968."""
    space.tasklet(action("look", "true"))
    bedrock.replies = ["", LOOK, DONE]
    assert space.play(generator=NOVA).run.status == "complete"


def test_a_refused_option_does_not_show_a_key(space, monkeypatch):
    """As in https://github.com/cognizant-ai-lab/neuro-san/issues/951."""
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "bearer-" + "0123456789" * 9)
    space.tasklet(generator="langchain://bedrock_converse:arn:aws:bedrock:::custom-model/x")
    printed = space.cli("run", "task.yml")
    assert printed.code == 3 and "provider should be supplied" in printed.err
    assert "456789" not in printed.err


def test_a_key_in_the_options_is_refused(space, bedrock):
    space.tasklet(generator=NOVA, model_options={"aws_secret_access_key": "written-in-the-file"})
    assert "move the key to its variable" in space.cli("run", "task.yml").err
    assert not bedrock.requests


@pytest.mark.parametrize(
    ("rest", "code", "said"),
    [
        ("nova", 2, "write langchain://PROVIDER:MODEL"),
        ("bedrock:", 2, "write langchain://PROVIDER:MODEL"),
        ("bedrok:nova", 3, "bedrock_converse"),
        ("upstage:solar", 3, "pip install langchain-upstage"),
    ],
)
def test_a_wrong_or_missing_provider_is_explained(space, rest, code, said):
    printed = space.cli("run", space.tasklet(), "-G", f"langchain://{rest}")
    assert printed.code == code and said in printed.err and "retry" not in printed.err


def test_the_missing_extra_is_named(space, monkeypatch):
    monkeypatch.setitem(sys.modules, "langchain.chat_models", None)
    assert "the 'langchain' extra" in space.cli("run", space.tasklet(), "-G", NOVA).err


UNLISTED = """
    from langchain_core.language_models import SimpleChatModel
    from langchain_core.utils import secret_from_env
    from pydantic import Field, SecretStr

    class ChatParrot(SimpleChatModel):
        model: str
        num_predict: int = 0
        word: SecretStr = Field(default_factory=secret_from_env("OPEN_SESAME"))
        _llm_type = "parrot"

        def _call(self, messages, *ignored, **more):
            return f"{self.model} {self.num_predict} {self.word.get_secret_value()}"
"""


def test_an_unlisted_integration_is_found_with_its_own_keys_and_spellings(space, monkeypatch):
    """It has no `lc_secrets`, as in https://github.com/langchain-ai/langchainjs/issues/6627."""
    space.write("site/langchain_parrot.py", UNLISTED)
    space.write("site/langchain_parrot-1.dist-info/METADATA", "Name: langchain-parrot\nVersion: 1")
    monkeypatch.syspath_prepend(space.folder / "site")
    monkeypatch.setenv("OPEN_SESAME", "0123456789abcdef")
    words = "run", space.tasklet(using=[]), "-G", "langchain://parrot:grey"
    assert space.cli(*words, "--max-output-tokens", "9").out == "grey 9 [secret OPEN_SESAME]\n"
    assert "ChatParrot has nothing like --temperature" in space.cli(*words, "--temperature", 1).err
