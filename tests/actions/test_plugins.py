"""Providers and namespaces from other packages, found through their entry points."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import jsonschema
import pytest

import graph_nerve
from tests.support import DONE, action
from tests.support.server import error

EXAMPLE = Path(__file__).parents[2] / "examples/plugin"
KEY = "acme-0123456789abcdef"
COUNT = {"count_words": "one two three"}


@pytest.fixture(scope="session")
def example_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    install = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable]
    offline = ["--offline", "--no-cache", "--no-deps", "--no-build-isolation"]
    subprocess.run([*install, *offline, "--target", folder, EXAMPLE], check=True)
    return folder


@pytest.fixture
def example(example_folder, monkeypatch):
    monkeypatch.syspath_prepend(example_folder)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out a package of one module as an installer would. Its plugin is called `IT`."""
    modules = []

    def install(kind, name, source, package="extra"):
        site = tmp_path / f"site{len(modules)}"
        facts = site / f"{package}-1.0.dist-info"
        facts.mkdir(parents=True)
        (facts / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (facts / "entry_points.txt").write_text(f"[graph_nerve.{kind}s]\n{name} = {package}:IT\n")
        (site / f"{package}.py").write_text(textwrap.dedent(source))
        monkeypatch.syspath_prepend(site)
        modules.append(package)
        return site

    yield install
    for name in modules:
        sys.modules.pop(name, None)


def test_a_namespace_gives_actions_that_keep_their_traits_and_resume(space, example):
    space.tasklet(using=["task", "words"])
    played = space.play(COUNT, {"learn_word": "quokka"}, DONE)
    assert (played.run.status, played.outputs) == ("paused", ["3"])
    assert not Path("words.txt").exists()
    assert space.cli("resume", played.run.run_id, "--approve").code == 0
    assert space.read("words.txt") == "quokka\n"


def test_an_alias_renames_one_action_and_the_editor_schema_allows_it(space, example):
    keys = {"using": ["task"], "system_prompt": "x"}
    keys["tool_box"] = [{"name": "T", "tools": [action("tally", alias="words.count_words")]}]
    space.tasklet(**keys)
    assert space.play({"tally": "a b"}, DONE).outputs[0] == "2"
    jsonschema.validate(keys | {"using": ["words"]}, space.cli("schema").json)


def test_a_stage_has_its_own_plugins(space, example):
    space.tasklet(using=["task", "words"], file="count.yml")
    space.write("flow.yml", {"tasks": {"count": {"tasklet": "count.yml"}}})
    assert "3" in space.play(COUNT, DONE, tasklet="flow.yml").outputs


def test_check_knows_a_plugins_names(space, example):
    space.tasklet(action("a", "true", then="count_words"), using=["task", "words"])
    assert space.cli("check", "--strict", "task.yml").code == 0
    space.write("task.yml", "system_prompt: x\ngenerator: acmee://m\n")
    assert "task.yml:2: there is no provider 'acmee': did you mean 'acme'?" in check(space)
    space.write("task.yml", "system_prompt: x\nusing: [wordz]\n")
    assert "did you mean 'words'?" in check(space)
    space.tasklet(action("a", alias="words.count_word"))
    assert "did you mean 'count_words'?" in check(space)
    space.tasklet(using=["words"], sandbox={})
    assert "outside the sandbox" in check(space)


def check(space):
    printed = space.cli("check", "task.yml")
    assert printed.code == 2
    return printed.out


@pytest.mark.live  # It needs bubblewrap.
@pytest.mark.parametrize("way", ["using", "alias", "sub-agent"])
def test_a_sandbox_refuses_a_namespace(space, example, way):
    space.tasklet(using=["words"], file="child.yml")
    ways = {"alias": {"alias": "words.count_words"}, "sub-agent": {"tasklet": "child.yml"}}
    space.tasklet(action("a", **ways[way])) if way in ways else space.tasklet(using=["words"])
    printed = space.cli("run", "task.yml", "--sandbox", "-G", space.script(DONE))
    assert printed.code == 2 and "outside the sandbox" in printed.err


def test_a_run_opens_without_its_plugin_and_resumes_once_it_is_back(space, example_folder, example):
    space.tasklet(using=["task", "words"])
    run = space.play({"learn_word": "quokka"}, DONE).run.run_id
    sys.path.remove(str(example_folder))
    assert [space.cli(command, run).code for command in ("show", "report")] == [0, 0]
    assert "install the plugin" in space.cli("resume", run, "--approve").err
    sys.path.append(str(example_folder))
    assert space.cli("resume", run, "--approve").code == 0
    assert space.read("words.txt") == "quokka\n"


@pytest.mark.parametrize("scheme", ["acme", "gateway"])
def test_a_provider_gets_its_key_and_settings_and_nothing_else_does(
    space, example, server, monkeypatch, scheme
):
    variable = {"acme": "ACME_API_KEY", "gateway": "GATEWAY_TOKEN"}[scheme]
    monkeypatch.setenv(variable, KEY)
    monkeypatch.setenv("GATEWAY_URL", f"http://{server.address}/v1")
    generator = "gateway://big"
    if scheme == "acme":  # At another address than its own, it gets the key for such servers.
        monkeypatch.setenv("ACME_API_KEY", "meant-for-another")
        generator, variable = f"acme://big@{server.address}", "GRAPH_NERVE_API_KEY"
        monkeypatch.setenv(variable, KEY)
    server.key, server.sampling = KEY, {"temperature": 0.5}
    space.write("note.txt", KEY)
    space.tasklet(action("look", f"sh -c 'printenv {variable} | tr a-z A-Z; cat note.txt'"))
    server.script({"look": {}}, error(401, f"{'x' * 485} {KEY}"), {"look": {}}, DONE)
    first = space.cli("run", "task.yml", "-G", generator, "--temperature", "0.5", "--json")
    second = space.cli("resume", first.json["run_id"])
    assert (first.code, second.code) == (3, 0) and f"check {variable}" in first.err + first.out
    last = server.requests[-1]
    assert (last.body["model"], last.body["temperature"]) == ("big", 0.5)
    assert last.last.startswith(f"[secret {variable}]")
    files = [one for one in Path(os.environ["GRAPH_NERVE_HOME"]).rglob("*") if one.is_file()]
    assert files and not any(KEY[:8].encode() in one.read_bytes() for one in files)
    assert KEY[:8] not in f"{first} {second}"


def test_a_row_needs_its_key_unless_it_names_none(space, example, install, server):
    space.tasklet()
    assert "set ACME_API_KEY" in space.cli("run", "task.yml", "-G", "acme://big").err
    install("provider", "open", f"IT = {{'url': 'http://{server.address}/v1'}}")
    server.key = "no-key"
    server.script(DONE)
    assert space.play(generator="open://big").run.status == "complete"


@pytest.mark.parametrize("source", ["import gone", "raise SystemExit(1)", "def ("])
@pytest.mark.parametrize("kind", ["provider", "namespace"])
def test_a_broken_plugin_troubles_only_those_who_name_it(space, install, kind, source):
    """As in https://github.com/simonw/llm/issues/1280."""
    install(kind, "bad", source)
    space.tasklet()
    assert space.play(DONE).run.status == "complete"
    keys = {"using": ["bad"]} if kind == "namespace" else {"generator": "bad://m"}
    space.tasklet(**{"generator": space.script(DONE)} | keys)
    printed, said = space.cli("run", "task.yml"), f"the {kind} 'bad' of the package extra can't"
    assert printed.code == 2 and said in printed.err and said in check(space)


def test_a_plugin_is_not_imported_until_it_is_named(space, install):
    """As in https://github.com/simonw/llm/issues/732."""
    install("namespace", "slow", "IT = []")
    space.tasklet()
    script = space.script(DONE)
    for words in ["--help"], ["schema"], ["check", "task.yml"], ["run", "task.yml", "-G", script]:
        assert space.cli(*words).code == 0
    assert "no namespace 'slo'" in space.cli("check", space.tasklet(using=["slo"])).out
    assert "extra" not in sys.modules


def test_a_package_that_is_on_the_path_twice_is_one_plugin(space, install, tmp_path, monkeypatch):
    """As in https://github.com/layday/instawow/issues/188."""
    (tmp_path / "lib64").symlink_to(install("namespace", "hi", "def hi(): return 'hi'\nIT = [hi]"))
    monkeypatch.syspath_prepend(tmp_path / "lib64")
    space.tasklet(using=["task", "hi"])
    assert space.play({"hi": {}}, DONE).outputs[0] == "hi"


def test_two_packages_with_one_name_are_both_named(space, install):
    """As in https://github.com/PyCQA/flake8/issues/1268."""
    install("namespace", "same", "IT = []", "first")
    install("namespace", "same", "IT = []", "second")
    space.tasklet(using=["same"])
    assert "first and second each have a namespace 'same'" in check(space)


def test_built_in_names_win(space, install):
    install("namespace", "task", "raise SystemExit", "first")
    install("provider", "replay", "raise SystemExit", "second")
    install("namespace", "mine", "def task_complete(result: str): ...\nIT = [task_complete]")
    space.tasklet(using=["mine", "task"])
    played = space.play(DONE)
    assert played.run.status == "complete"
    assert any("alias: mine.task_complete" in notice.text for notice in played.of("notice"))


@pytest.mark.parametrize(
    ("kind", "value", "said"),
    [
        ("namespace", "print", "make it a list"),
        ("namespace", "[3]", "bad item 1"),
        ("namespace", "[lambda: 1]", "named '<lambda>'"),
        ("provider", "{}", "either 'url' or 'chat_model'"),
        ("provider", "{'url': None}", "either 'url' or 'chat_model'"),
        ("provider", "{'url': 'localhost'}", "'url'"),
        ("provider", "{'chat_model': print, 'keys': 'MY_KEY'}", "'keys'"),
        ("provider", "{'chat_model': print, 'key': ['MY_KEY']}", "'key'"),
    ],
)
def test_a_plugin_of_the_wrong_shape_is_explained(space, install, kind, value, said):
    install(kind, "odd", f"IT = {value}")
    space.tasklet(**{"using": ["odd"]} if kind == "namespace" else {"generator": "odd://m"})
    assert said in check(space)


def test_a_provider_that_builds_no_chat_model_is_explained(space, install):
    install("provider", "odd", "IT = {'chat_model': dict}")
    assert "gave a dict" in space.cli("run", space.tasklet(), "-G", "odd://m").err


def test_check_finds_an_error_quickly_when_no_plugin_is_named(space):
    """Only the size of a request, which a sound tasklet gets, takes LangChain."""
    file = space.tasklet(max_steps=3)
    checking = space.spawn("check", file, env=os.environ | {"PYTHONVERBOSE": "1"})
    out, imports = checking.communicate()
    assert "error" in out and "'graph_nerve.spec'" in imports and "'langchain_core'" not in imports


def test_a_plugin_is_no_default(space, example):
    assert "words" not in graph_nerve.load(space.tasklet()).namespaces
