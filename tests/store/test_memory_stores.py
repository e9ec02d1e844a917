"""Memory stores, which outlast a run."""

from concurrent.futures import ThreadPoolExecutor

from langgraph.graph import MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore

import graph_nerve
from tests.support import DONE, action


def save(key, text):
    return {"save_memory": {"key": key, "text": text}}


def stored(space, name="nightly"):
    return space.cli("memory", name, "--json").json


def test_a_run_knows_what_an_earlier_one_saved(space, database):
    space.tasklet(memory_store="nightly", secrets=["PIN"])
    space.play(save("seen", "ticket 7"), save("old", "x"), save("k" * 9000, "long"), DONE)
    played = space.play({"recall_memory": "seen"}, {"delete_memory": "old"}, DONE)
    assert "- seen: ticket 7" in played.requests[0].system and played.outputs[0] == "ticket 7"
    assert played.run.memory == stored(space) == {"seen": "ticket 7", "k" * 9000: "long"}
    space.cli("rm", played.run.run_id)
    assert space.cli("memory").out == "nightly: 2\n"

    assert "did you mean 'seen'" in space.cli("memory", "nightly", "--delete", "seem").err
    assert space.cli("memory", "nightly", "--delete", "k" * 9000).code == 0
    assert space.cli("memory", "nightly").out == "seen: ticket 7\n"
    assert space.cli("memory", "nightly", "--clear", "--json").json == {}


def test_a_memory_is_written_once_and_only_its_own_key(space, database):
    space.tasklet(memory_store="nightly")
    first = space.play(save("a", "1"), save("b", "1"), DONE, pause_after=1).run
    other = space.script(save("a", "2"), save("c", "2"), DONE, file="other.yml")
    space.play(generator=other)
    graph_nerve.edit(first, memory={"d": "edited"})
    graph_nerve.resume(first)
    graph_nerve.fork(first, step=2)
    assert stored(space) == {"a": "2", "c": "2", "d": "edited", "b": "1"}


def test_runs_side_by_side_lose_no_memory(space, database):
    space.tasklet(memory_store="nightly")
    space.cli("runs")
    saves = [[save(f"{n}.{m}", "x") for m in range(5)] for n in range(6)]
    scripts = [
        space.script(*one, save("all", n), DONE, file=f"{n}.yml") for n, one in enumerate(saves)
    ]
    with ThreadPoolExecutor(6) as pool:
        runs = list(pool.map(lambda script: graph_nerve.run("task.yml", generator=script), scripts))
    assert {run.status for run in runs} == {"complete"} and len(stored(space)) == 31


def test_a_sub_agent_and_a_graph_use_their_store_and_an_evaluation_does_not(space):
    space.tasklet(memory_store="nightly", file="child.yml")
    space.tasklet(action("child", tasklet="child.yml"))
    space.play({"child": "Go"}, save("a", "1"), DONE, save("own", "x"), DONE)
    graph = graph_nerve.compile("child.yml", generator=space.script(save("b", "2"), DONE))
    assert graph.invoke({})["memory"] == stored(space) == {"a": "1", "b": "2"}
    space.write("suite.yml", {"tasklet": "child.yml", "cases": [{"name": "one"}]})
    assert space.cli("eval", "suite.yml", "-G", space.script(save("c", "3"), DONE)).code == 0
    assert stored(space) == {"a": "1", "b": "2"}


def test_a_compiled_graph_keeps_its_memories_in_the_callers_store(space):
    file, store = space.tasklet(memory_store="nightly"), InMemoryStore()
    script = space.script(save("seen", "7"), save("old", "x"), {"delete_memory": "old"}, DONE)
    parent = StateGraph(MessagesState).add_node(
        "agent", graph_nerve.compile(file, generator=script)
    )
    parent.set_entry_point("agent").compile(store=store).invoke({"messages": ["Go."]})
    items = store.search(("graph_nerve", "nightly"))
    assert {item.key: item.value for item in items} == {"seen": {"text": "7"}}
    later = graph_nerve.compile(file, generator=space.script(DONE, file="b.yml"), store=store)
    assert (later.invoke({})["memory"], space.cli("memory", "--json").json) == ({"seen": "7"}, {})


def test_the_assistant_keeps_each_folders_memories_apart(space, database):
    # anthropics/claude-code#29471 and #93743: folders like these got one name, and one memory.
    def play(folder, *replies):
        return space.play(*replies, DONE, tasklet="assistant", prompt="Hi", working_folder=folder)

    folders = ["my-shop", "my/shop", "my.shop", "your/shop", "가게", "商店"]
    for folder in folders:
        (space.folder / folder).mkdir(parents=True)
        assert play(folder, save("name", folder)).run.memory == {"name": folder}
    assert [stored(space, f"assistant:{folder}")["name"] for folder in folders] == folders
    (space.folder / "link").symlink_to("my/shop")
    assert "- name: my/shop" in play("link").requests[0].system
    assert play(".").run.memory == {}


def test_a_folders_run_keeps_its_store_wherever_it_is_resumed(space, monkeypatch):
    space.tasklet(memory_store="nightly", memory_scope="folder")
    run = space.play(save("a", "1"), save("b", "2"), DONE, pause_after=1).run
    monkeypatch.chdir("..")
    graph_nerve.resume(run)
    assert space.cli("memory", "nightly", "--clear", "--json").json == {}
    monkeypatch.chdir(space.folder)
    assert stored(space) == {"a": "1", "b": "2"}
    assert space.cli("memory").out == f"nightly:{space.folder}: 2\n"


def test_a_folders_memories_fit_a_langgraph_store_and_need_a_name(space, monkeypatch):
    file, store = space.tasklet(memory_store="nightly", memory_scope="folder"), InMemoryStore()
    for key, folder in enumerate(["v1.0", "v1%2E0", "v1.0"]):
        monkeypatch.chdir(space.write(f"{folder}/file", "").parent)
        script = space.script(save(str(key), folder), DONE)
        last = graph_nerve.compile(file, generator=script, store=store).invoke({})
    assert last["memory"] == {"0": "v1.0", "2": "v1.0"}
    assert "no 'memory_store'" in space.cli("check", space.tasklet(memory_scope="folder")).out
