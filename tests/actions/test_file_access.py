"""Which paths the file actions and the loader may reach."""

import os

import pytest

from tests.support import DONE, action


@pytest.mark.parametrize(
    "path",
    ["../outside/secret", "link/secret", "loop/../link/secret", "pipe", "../work2/x"],
)
def test_file_actions_refuse_special_files_and_paths_outside_the_allowed_folders(
    space, monkeypatch, path
):
    outside = space.write("../outside/secret", "TOP SECRET").parent
    space.write("../work2/x", "TOP SECRET")
    (space.folder / "link").symlink_to(outside)
    (space.folder / "loop").symlink_to("loop")
    os.mkfifo("pipe")
    monkeypatch.setenv("FROM_ENV", str(outside))
    space.tasklet(using=["filesystem", "task"], prompt="Use $FROM_ENV")
    write = {"write_file": {"path": path, "text": "x"}}
    assert space.play({"read_file": path}, write, DONE, yes=True).errors[:2] == ["refused"] * 2
    assert (outside / "secret").read_text() == "TOP SECRET"


@pytest.mark.parametrize("opened_by", ["define", "allow_paths"])
def test_a_variable_or_allow_paths_lets_file_actions_reach_another_folder(space, opened_by):
    space.write("../outside/a", "reached")
    keys = {"allow_paths": ["../outside"]} if opened_by == "allow_paths" else {}
    space.tasklet(using=["filesystem", "task"], **keys)
    variables = {} if keys else {"SOURCE": "../outside"}
    assert (
        space.play({"read_file": "../outside/a"}, DONE, variables=variables).outputs[0] == "reached"
    )


def test_file_actions_and_the_index_can_never_reach_the_data_folder(space, monkeypatch, embedder):
    monkeypatch.setenv("GRAPH_NERVE_HOME", "data")
    space.write("docs/a.txt", "Owls hunt.")
    rag = {"source_path": "docs"}
    space.tasklet(using=["task", "filesystem"], allow_paths=["data/runs.db"], rag=rag)
    space.cli("runs")
    (space.folder / "docs/link.txt").symlink_to("../data/runs.db")
    (space.folder / "twin").hardlink_to("data/runs.db")
    reads = [{"read_file": name} for name in ("data/runs.db", "docs/link.txt", "twin")]
    others = {"list_folder_contents": "data"}, {"write_file": {"path": "data/x", "text": ""}}
    played = space.play([*reads, *others], DONE, yes=True, embedder=embedder)
    assert played.errors[:5] == ["refused"] * 5
    assert "skipped link.txt: it is in graph-nerve's data" in played.of("notice")[0].text


@pytest.mark.parametrize("special", ["pipe", "/dev/zero"])
def test_a_special_file_is_refused_wherever_a_path_is_read(space, special):
    os.mkfifo("pipe")
    (space.folder / "tools.py").symlink_to(special)
    space.tasklet(file="plain.yml")
    space.tasklet(file="included.yml", system_prompt=f"$file://{special}")
    space.tasklet(action("f", python="tools.py:f"), file="python.yml")
    commands = [["included.yml"], ["python.yml"], [special], ["eval", special]]
    commands.append(["plain.yml", "-G", f"replay://{special}"])
    assert [space.cli(*words).code for words in commands] == [2] * 5
