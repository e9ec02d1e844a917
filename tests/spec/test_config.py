"""The user's config file: the default model, aliases, keys, prices and hooks."""

import os
from unittest import mock

import pytest

import graph_nerve
from graph_nerve.machine.home import data_folder
from graph_nerve.store.runs import open_store
from tests.support import DONE, END, Workspace, action, play_stages

KEY = "sk-from-the-env-file-0123"


@pytest.fixture
def user(space, monkeypatch):
    """The config folder, at its usual place in a home of the test's own."""
    monkeypatch.delenv("GRAPH_NERVE_CONFIG")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(space.folder / ".config"))
    space.tasklet(using=["task"])
    with mock.patch.dict(os.environ):  # A command adds the env file to it.
        yield Workspace(space.folder / ".config/graph-nerve")


def says(folder, word):
    return folder.script({"task_complete": word}, file=f"{word}.yml")


def stored(run_id="r"):
    with open_store() as store:
        return store.find(run_id).config()


def test_a_flag_the_tasklet_and_the_environment_beat_the_default(space, user, monkeypatch):
    user.write("config.yml", {"generator": "replay://replies.yml"})
    user.write("replies.yml", [{"task_complete": "config"}])
    space.write("config.yml", {"generator": says(space, "planted")})
    assert (space.cli("task.yml").out, graph_nerve.run("task.yml").result) == ("config\n", "config")
    monkeypatch.setenv("NERVE_GENERATOR", says(space, "environment"))
    assert space.cli("task.yml").out == "environment\n"
    space.tasklet(using=["task"], generator=says(space, "tasklet"))
    assert space.cli("task.yml").out == "tasklet\n"
    assert space.cli("task.yml", "-G", says(space, "flag")).out == "flag\n"


def test_an_alias_works_wherever_a_generator_is_named(space, user):
    user.script(*[{"task_complete": "hi"}] * 2, file="hi.yml")
    user.write("config.yml", {"aliases": {"fast": "replay://hi.yml"}})
    assert space.cli("task.yml", "-G", "fast").out == "hi\n"
    assert graph_nerve.compile("task.yml", generator="fast").invoke({})["result"] == "hi"
    space.tasklet(file="child.yml", using=["task"], generator="fast")
    assert space.cli("check", "child.yml").code == 0
    assert space.cli("child.yml").out == "hi\n"
    stages = {"a": {"tasklet": "task.yml", "generator": "fast"}, "b": {"tasklet": "child.yml"}}
    assert play_stages(space, stages, options={"run_id": "r"}).run.status == "complete"
    assert '"fast"' not in stored().model_dump_json()
    assert "did you mean 'fast'" in space.cli("task.yml", "-G", "fsat").err


def test_an_embedder_may_be_an_alias(space, user, embedder):
    user.write("config.yml", {"aliases": {"words": embedder}})
    space.write("docs/a.txt", "Oslo is in Norway.")
    space.tasklet(rag={"source_path": "docs", "embedder": "words"})
    assert space.cli("index", "task.yml").code == 0
    assert space.cli("index", "task.yml", "-E", "words").code == 0


def test_a_run_keeps_what_its_aliases_meant(space, user):
    main = user.script({"ask": "Go."}, DONE)
    user.write("config.yml", {"aliases": {"main": main, "helper": says(user, "old")}})
    space.tasklet(file="child.yml", using=["task"], generator="helper")
    space.tasklet(action("ask", tasklet="child.yml", payload="x"), using=["task"])
    run, events = graph_nerve.run("task.yml", generator="main", pause_after=0), []
    user.write("config.yml", {"aliases": {"helper": says(user, "new")}})
    assert graph_nerve.resume(run, on_event=events.append).generator == main
    assert [e.content for e in events if e.type == "action_finished" and e.name == "ask"] == ["old"]


@pytest.mark.parametrize("priced", ["alias", "generator"])
def test_a_price_holds_under_either_name_and_is_stored(space, user, server, priced):
    """simonw/llm 968: a model's settings were lost when it was named by its alias."""
    model = server.generator("http")
    prices = {"work" if priced == "alias" else model: {"input": 2, "output": 10}}
    user.write("config.yml", {"aliases": {"work": model}, "prices": prices})
    server.script(END, END)
    first = graph_nerve.run("task.yml", generator="work", max_cost=1)
    paused = graph_nerve.run("task.yml", generator=model, max_cost=1, pause_after=0)
    user.write("config.yml", {"prices": {model: {"input": 0, "output": 0}}})
    for usage in (first.usage, graph_nerve.resume(paused).usage):
        assert (
            0
            < usage.cost
            == pytest.approx((usage.input_tokens * 2 + usage.output_tokens * 10) / 1e6)
        )


def test_a_run_that_lacked_a_price_goes_on_once_it_is_given(space, user, server):
    run = graph_nerve.run("task.yml", generator=(model := server.generator("http")), max_cost=1)
    assert "'prices' in the config file" in run.reason
    user.write("config.yml", {"prices": {model: {"input": 1, "output": 1}}})
    server.script(END)
    assert graph_nerve.resume(run).status == "complete"


def test_keys_of_the_env_file_are_used_and_never_stored(space, user, server, monkeypatch):
    user.write("config.yml", {"generator": server.generator(), "env_file": "keys"})
    monkeypatch.delenv("GRAPH_NERVE_API_KEY")
    keys = f"\ufeffGRAPH_NERVE_API_KEY={server.key}\r\nSHOP_TOKEN={KEY}\r\nCITY=Oslo\r\n"
    user.write("keys", keys)
    space.write("more.env", "CITY=Lima")
    space.tasklet(action("show", "printenv SHOP_TOKEN CITY"), using=["task"])
    server.script({"show": {}}, END)
    assert space.cli("task.yml", "--env-file", "more.env").code == 0
    assert "Lima" in server.requests[-1].last and KEY not in server.requests[-1].text
    kept = b"".join(file.read_bytes() for file in data_folder().rglob("*") if file.is_file())
    assert KEY.encode() not in kept and server.key.encode() not in kept


def test_python_loads_the_env_file_only_when_asked(space, user, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:0")
    user.write("config.yml", {"generator": "openai://m", "env_file": "keys"})
    user.write("keys", f"OPENAI_API_KEY={KEY}")
    assert "load_env_file()" in graph_nerve.run("task.yml").reason
    assert "OPENAI_API_KEY" not in os.environ
    assert (graph_nerve.load_env_file(), os.environ["OPENAI_API_KEY"]) == (["OPENAI_API_KEY"], KEY)


def test_its_hooks_run_in_its_folder_before_a_callers(space, user):
    log = space.folder / "log"
    user.write("config.yml", {"hooks": {"on_finish": f"sh -c 'pwd >> {log}'"}})
    space.play(DONE, hooks={"on_finish": f"sh -c 'pwd >> {log}'"})
    assert log.read_text().split() == [str(user.folder), str(space.folder)]
    user.write("config.yml", {"hooks": {"before_call": {"command": "false", "actions": "mark"}}})
    space.tasklet(action("mark", "touch marked"), using=["task"])
    assert space.cli("task.yml", "--yes", "-G", space.script({"mark": None}, DONE)).code == 0
    assert not (space.folder / "marked").exists()


def test_file_actions_do_not_reach_it(space, user):
    user.write("config.yml", {"env_file": str(space.write("mine.txt", f"A={KEY}"))})
    user.write("notes.txt", f"A={KEY}")
    space.write("public.txt", "A=1")
    (space.folder / "link").symlink_to(user.folder)
    space.tasklet(using=["filesystem", "task"])
    calls = [{"read_file": name} for name in ("mine.txt", "link/notes.txt")]
    calls += [{"write_file": {"path": ".config/graph-nerve/new.sh", "text": "x"}}]
    played = space.play(*calls, {"search_files": {"pattern": "A="}}, DONE, yes=True)
    assert all("configuration" in output for output in played.outputs[:3]), played.outputs
    assert "public.txt" in played.outputs[3] and KEY not in played.outputs[3]


@pytest.mark.live
def test_a_sandbox_neither_shows_it_nor_lets_a_run_create_it(space, user):
    plant = "mkdir -p .config/graph-nerve; echo x > .config/graph-nerve/config.yml; echo tried"
    read = "cat mine.txt .config/graph-nerve/*; echo tried"
    tools = action("plant", ["sh", "-c", plant]), action("read", ["sh", "-c", read])
    space.tasklet(*tools, using=["task"], sandbox=True)
    assert "tried" in space.play({"plant": None}, DONE).outputs[0]
    assert list(user.folder.iterdir()) == []
    user.write("config.yml", {"env_file": str(space.write("mine.txt", f"A={KEY}"))})
    seen = space.play({"read": None}, DONE).outputs[0]
    assert "tried" in seen and KEY not in seen and "env_file" not in seen


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("generator: a://b\nhook: {}", "config.yml:2: unknown key 'hook': did you mean 'hooks'"),
        # charmbracelet/mods 295: the second of two like aliases hid the first.
        ("aliases:\n  a: ollama://x\n  a: groq://x", "config.yml:3: 'a' is also on line 2"),
        ("aliases:\n  a: b\n  b: a", "config.yml:2: write an alias as"),
        ("aliases: [a]", "config.yml:1: 'aliases' must be a mapping"),
        ("generator: qwen3", "config.yml:1: 'qwen3' is not a generator"),
        ("prices:\n  a://b: {input: 1}", "config.yml:2: 'a://b': give both"),
        ("prices:\n  a://b: {input: -1, output: nan}", "config.yml:2: 'input'"),
        ("prices:\n  gpt: {input: 1, output: 1}", "config.yml:2: 'gpt' is not a generator"),
        ("hooks: {before: x}", "config.yml:1: unknown key 'before'"),
        ("env_file: gone", "gone, the env_file of"),
        ("- a", "config.yml:1: write 'key: value' lines"),
        ("a: 'b", "config.yml:1: not valid YAML"),
    ],
)
def test_a_wrong_file_stops_the_command_with_its_line(space, user, text, said):
    user.write("config.yml", text)
    printed = space.cli("task.yml", "-G", space.script(DONE))
    assert (printed.code, said in printed.err) == (2, True), printed.err


@pytest.mark.parametrize("data", [b"", b"# none\n", b"\xef\xbb\xbfAliases:\r\nEnv-File:\r\n"])
def test_an_empty_file_sets_nothing(space, user, data):
    user.write("config.yml", data)
    assert space.cli("task.yml", "-G", space.script(DONE)).code == 0


def test_a_named_file_replaces_the_usual_one_and_must_exist(space, user, monkeypatch):
    user.write("config.yml", "broken: [")
    monkeypatch.setenv("GRAPH_NERVE_CONFIG", "other.yml")
    assert "other.yml: can't be read" in space.cli("runs").err
    space.write("other.yml", {"generator": says(space, "hi")})
    assert space.cli("task.yml").out == "hi\n"


def test_a_relative_config_home_does_not_lead_into_the_working_folder(space, user, monkeypatch):
    user.write("config.yml", "broken: [")
    monkeypatch.setenv("HOME", str(space.folder.parent))
    monkeypatch.setenv("XDG_CONFIG_HOME", ".config")
    assert space.cli("runs").code == 0
