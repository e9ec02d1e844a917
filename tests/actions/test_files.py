"""Reading, editing, searching and finding files."""

import os
import subprocess

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from graph_nerve.actions.files.diffs import format_diff
from graph_nerve.actions.files.writing import replace_once
from graph_nerve.core.secrets import Mask
from tests.support import DONE, PNG, action

KEY = "first-line-of-key\nsecond-line-of-key"


@pytest.fixture(autouse=True)
def tasklet(space):
    space.tasklet(using=["filesystem", "task"], file="../agent/task.yml")


def call(space, name, options=None, **args):
    """Returns the `action_finished` event of one call, approved if need be."""
    played = space.play({name: args}, DONE, tasklet="../agent", **{"yes": True} | (options or {}))
    return played.of("action_finished")[0]


def approval(space, name, **args):
    return space.play({name: args}, DONE, tasklet="../agent").run.approvals[0].command


def test_a_range_of_lines_is_numbered_as_an_editor_numbers_them(space):
    space.write("a.txt", b"\xef\xbb\xbfone\r\ntwo\x0c2\r\n\r\nfour")
    assert call(space, "read_file", path="a.txt", offset=2, limit=2).content == (
        "2\ttwo\x0c2\n3\t\n[lines 2 to 3 of 4]"
    )
    assert call(space, "read_file", path="a.txt", limit=1).content.startswith("1\tone\n")
    past = call(space, "read_file", path="a.txt", offset=9)
    assert past.error and "the file has 4" in past.content


def test_a_long_range_ends_at_a_whole_line_and_says_where(space):
    space.write("a.txt", "some words on a line\n" * 50_000)
    *lines, note = call(space, "read_file", path="a.txt", offset=1).content.split("\n")
    assert lines[-1] == f"{len(lines)}\tsome words on a line"
    assert note == f"[lines 1 to {len(lines)} of 50000]"


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"\x7fELF\x02\x01\x00\x00", "binary file"),
        (b"%PDF-1.4 broken", "damaged"),
    ],
)
def test_a_file_that_is_no_text_fails_and_is_named_for_what_it_is(space, data, said):
    space.write("file", data)
    finished = call(space, "read_file", path="file")
    assert finished.error and said in finished.content


def test_a_picture_is_given_as_a_picture(space):
    space.write("shot", PNG)
    finished = call(space, "read_file", path="shot")
    assert finished.pictures and finished.outcome.show_pictures


def test_an_edit_keeps_line_ends_permissions_and_other_bytes(space):
    path = space.write("run.sh", b"\xef\xbb\xbfa\r\nb\r\nc\r\ncaf\xe9\n")
    path.chmod(0o751)
    finished = call(space, "edit_file", path="run.sh", old="b\nc", new="B\nnew\nC")
    assert finished.content == "Edited run.sh at line 2."
    assert path.read_bytes() == b"\xef\xbb\xbfa\r\nB\r\nnew\r\nC\r\ncaf\xe9\n"
    assert path.stat().st_mode & 0o777 == 0o751
    assert {one.name for one in space.folder.iterdir()} == {"run.sh", "script.yml"}


def test_an_edit_that_cannot_be_written_leaves_the_file_whole(space, monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    space.write("a.txt", "old")
    monkeypatch.setattr("os.fchown", full)
    assert "No space" in call(space, "edit_file", path="a.txt", old="old", new="new").content
    assert space.read("a.txt") == "old"
    assert not list(space.folder.glob(".graph-nerve-*"))


@pytest.mark.parametrize(
    ("old", "said"),
    [
        ("x = 1", "several places, at lines 2, 4"),
        ("aa", "several places, at lines 5, 5"),
        ("def f():\n  x = 1", "line 1 differs from it only in spaces"),
        ("3\tdef g():", "line numbers"),
        ("def g():\n    y = 2", "first line is at line 3"),
        ("nothing like it", "copy the text exactly"),
    ],
)
def test_no_match_or_several_is_explained_and_nobody_is_asked(space, old, said):
    path = space.write("a.py", text := b"def f():\n    x = 1\ndef g():\n    x = 1\naaa\n")
    finished = call(space, "edit_file", {"yes": False}, path="a.py", old=old, new="z")
    assert finished.error and said in finished.content
    assert path.read_bytes() == text


LINES = st.lists(st.text("ab ", max_size=3), max_size=12)


@given(LINES, LINES, LINES, st.sampled_from(["\n", "\r\n"]))
def test_an_edit_changes_its_match_and_nothing_else(before, after, new, end):
    assume(before or after)
    text = end.join([*before, "OLD", "TEXT", *after])
    edited, line = replace_once(text, "OLD\nTEXT", "\n".join(["NEW", *new]), Mask({}))
    assert (edited, line) == (end.join([*before, "NEW", *new, *after]), len(before) + 1)


@given(LINES, LINES)
def test_a_diff_holds_all_that_is_needed_to_make_the_change(old, new):
    assume(old != new)
    patched, at = [], 0
    for line in format_diff(*("".join(f"{one}\n" for one in s) for s in (old, new))).split("\n"):
        if line.startswith("@@"):
            start = int(line.split()[-1]) - 1
            patched, at = patched + old[at:start], start
        else:
            patched += [line[1:]] * (line[0] != "-")
            at += line[0] != "+"
    assert patched + old[at:] == new


@pytest.mark.parametrize("name", ["edit_file", "write_file"])
def test_the_approval_of_a_write_is_a_short_diff(space, name):
    text = "".join(f"line {n}\n" for n in range(1, 3001))
    path = space.write("big.txt", text)
    change = "line 1500\n", "changed\n"
    args = (
        {"text": text.replace(*change)}
        if name == "write_file"
        else {"old": change[0], "new": change[1]}
    )
    head, *diff = approval(space, name, path="big.txt", **args).split("\n")
    assert head.endswith(str(path))
    assert diff[0] == "@@ line 1497" and diff[4:6] == ["-line 1500", "+changed"] and len(diff) == 9


def test_a_credential_file_is_not_searched_probed_or_quoted_unasked(space):
    for name in (".env", "deploy/.ssh/config", "tls.key"):
        space.write(name, "PASSWORD=hunter2\n")
    found = call(space, "search_files", pattern="hunter.").content
    assert "hunter2" not in found and "3 not searched: may hold credentials" in found
    assert "credentials" in approval(space, "search_files", path=".env", pattern="h")
    for old in ("PASSWORD=h", "PASSWORD=x"):
        assert "hunter2" not in approval(space, "edit_file", path=".env", old=old, new="y")
    assert "hunter2" not in approval(space, "write_file", path=".env", text="new")


def test_a_secret_cannot_be_read_in_pieces_or_guessed_at(space, monkeypatch):
    monkeypatch.setenv("PEM", KEY)
    space.tasklet(using=["filesystem", "task"], secrets=["PEM"], file="../agent/task.yml")
    space.write("docs/notes", f"key: {KEY}\n")
    assert "of-key" not in call(space, "read_file", path="docs/notes", limit=1).content
    assert call(space, "search_files", path="docs", pattern="key: f").content == "Nothing matches."
    right, wrong = (
        call(space, "edit_file", path="docs/notes", old=old, new="x").content
        for old in ("key: f", "key: g")
    )
    assert right == wrong


def test_a_secret_is_not_overwritten_with_its_placeholder(space, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-real-key")
    space.write("conf", "key = a-real-key\nsize = 1\n")
    text = call(space, "read_file", path="conf").content.replace("1", "2")
    for yes in (True, False):
        assert (
            "edit_file" in call(space, "write_file", {"yes": yes}, path="conf", text=text).content
        )
    assert "a-real-key" in space.read("conf")
    assert not call(space, "write_file", path="copy", text=text).error


def test_a_change_of_line_ends_alone_is_named(space):
    space.write("a", b"one\ntwo\n")
    assert "only line ends" in approval(space, "write_file", path="a", text="one\r\ntwo\r\n")


def test_search_gives_the_file_and_line_of_each_match(space):
    space.write("src/a.py", b"import os\r\ndef total():\r\n    total = 1")
    space.write("src/b.bin", b"\0total")
    space.write("src/min.js", "x" * 5000 + " total " + "y" * 5000)
    found = call(space, "search_files", path="src", pattern="total").content
    first, second, long, note = found.split("\n")
    assert note == "[1 not searched: binary (src/b.bin)]"
    assert (first, second) == ("src/a.py:2:def total():", "src/a.py:3:    total = 1")
    assert " total " in long and len(long) < 300
    assert call(space, "search_files", path="src/a.py", pattern="(?i)^IMPORT os$").content == (
        "src/a.py:1:import os"
    )


def test_search_is_bounded_whatever_the_pattern(space):
    space.write("docs/a.txt", ("a" * 60 + "!\n") * 5000)
    assert call(space, "search_files", path="docs", pattern="(a+)+b").content == "Nothing matches."
    lines = call(space, "search_files", path="docs", pattern="!").content.split("\n")
    assert len(lines) <= 201 and "there are more" in lines[-1]
    wrong = call(space, "search_files", pattern="total(")
    assert wrong.error and "backslash" in wrong.content


def test_the_walk_skips_what_git_ignores(space):
    space.write("repo/.gitignore", b"\xef\xbb\xbf*.log\r\n!keep.log\r\n/build/\r\n!\r\nvendor\r\n")
    space.write("repo/src/.gitignore", "gen/\n!local.log\n")
    names = (
        "a.log keep.log build/x src/build/x src/gen/x src/local.log src/b.log vendor/lib/x .ci/x"
    )
    for name in names.split():
        space.write(f"repo/{name}", "needle")
    subprocess.run(["git", "init", "-q", "repo"], check=True)
    listed = ["git", "-C", "repo", "ls-files", "--others", "--exclude-per-directory=.gitignore"]
    expected = {f"repo/{name}" for name in subprocess.check_output(listed, text=True).split()}
    assert set(call(space, "find_files", pattern="repo/**").content.split()) == expected

    def search(path):
        found = call(space, "search_files", path=path, pattern="needle").content
        return [line.partition(":")[0] for line in found.split()]

    assert search("repo/src") == ["repo/src/build/x", "repo/src/local.log"]
    assert search("repo/vendor") == ["repo/vendor/lib/x"]  # It was asked for by name.


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("*.py", "a.py src/b.py src/deep/c.py"),
        ("src/*.py", "src/b.py"),
        ("./src/**/c.*", "src/deep/c.js src/deep/c.py"),
        ("*.{js,md}", "src/deep/c.js"),
        ("deep", "src/deep/c.js src/deep/c.py"),
    ],
)
def test_files_are_found_by_a_glob(space, pattern, found):
    for name in ("a.py", "src/b.py", "src/deep/c.py", "src/deep/c.js"):
        space.write(name, "")
    assert call(space, "find_files", pattern=pattern).content.split() == found.split()


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("app/[lang]/(shop)/**", "app/[lang]/(shop)/[user-id].ts"),
        ("app/[lang]/*.[jt]s", "app/[lang]/page.js"),
        (r"app/\[lang\]/page.js", "app/[lang]/page.js"),
        ("**/[lang]/*.{js,md}", "app/[lang]/page.js app/l/page.js"),
        ("[user-id].ts", "app/[lang]/(shop)/[user-id].ts"),
        ("app/[k-m]/*", "app/l/page.js"),
        ("{{name}}/{a,b}.txt", "{{name}}/{a,b}.txt"),
    ],
)
def test_a_real_path_that_looks_like_a_glob_is_found(space, pattern, found):
    """After google-gemini/gemini-cli#8596."""
    names = "app/[lang]/(shop)/[user-id].ts app/[lang]/page.js app/l/page.js {{name}}/{a,b}.txt"
    for name in names.split():
        space.write(name, "")
    assert call(space, "find_files", pattern=pattern).content.split() == found.split()


def test_the_walk_stays_inside_the_fence_and_out_of_the_store(space, monkeypatch):
    monkeypatch.setenv("GRAPH_NERVE_HOME", str(space.folder / "data"))
    outside = space.write("../outside/secret", "needle")
    (space.folder / "link").symlink_to(outside.parent)
    (space.folder / "file").symlink_to(outside)
    os.mkfifo("pipe")
    call(space, "find_files", pattern="*")
    os.link("data/runs.db", "twin")
    assert call(space, "find_files", pattern="*").content.split("\n") == [
        "script.yml",
        "[2 not searched: link (file, link)]",
        "[1 not searched: device or pipe (pipe)]",
    ]
    assert call(space, "find_files", pattern="../outside/*").error == "refused"
    assert call(space, "search_files", path="link", pattern="needle").error == "refused"


def offered(played):
    return {tool["function"]["name"] for tool in played.requests[0].tools}


def test_overriding_a_file_action_also_withholds_its_companion(space):
    own = action("write_file", "true", confirm=True), action("find_files", "echo mine")
    space.tasklet(*own, using=["filesystem", "task"])
    played = space.play({"find_files": {}}, DONE)
    assert played.outputs[0] == "mine"
    assert "search_files" in offered(played) and "edit_file" not in offered(played)


def test_cwd_sets_where_a_command_and_a_python_function_run(space):
    space.write(
        "../agent/t.py", "import os\ndef here() -> str:\n    'Says.'\n    return os.getcwd()"
    )
    actions = action("sh", "pwd -P", cwd="$PWD"), action("py", python="t.py:here", cwd="$PWD")
    space.tasklet(*actions, action("lost", "pwd", cwd="nowhere"), file="../agent/task.yml")
    played = space.play({"sh": {}}, {"py": {}}, {"lost": {}}, DONE, tasklet="../agent")
    assert played.outputs[:2] == [str(space.folder)] * 2
    assert played.errors[2] and "no such folder" in played.outputs[2]


def test_a_cwd_that_the_model_chose_is_shown_and_never_allowed_by_rule(space):
    space.write("sub/x", "")
    space.tasklet(action("ls", "ls", "src", cwd="$PAYLOAD", confirm=True), allow=["ls"])
    assert space.play({"ls": "sub"}).run.approvals[0].command == f"cd {space.folder}/sub && ls"


@pytest.mark.parametrize(
    ("using", "is_told"), [("shell", True), ("filesystem", True), ("goal", False)]
)
def test_the_model_is_told_where_it_works_only_if_it_can_work_there(space, using, is_told):
    space.tasklet(using=[using, "task"])
    system = space.play(DONE).requests[0].system
    assert (str(space.folder) in system and "the shell is /" in system) == is_told


def test_a_name_that_is_not_utf_8_is_found_and_searched(space):
    space.write(".gitignore", "script.yml\n")
    space.write("caf\udce9.txt", "needle")
    assert call(space, "find_files", pattern="*.txt").content.startswith("caf")
    assert call(space, "search_files", pattern="needle").content.endswith(".txt:1:needle")


def test_files_are_read_listed_and_written_with_approval(space):
    space.tasklet(using=["filesystem", "task"], file="agent/task.yml")
    space.write("notes/a.txt", "\ufeffhello")
    write = {"write_file": {"path": "notes/new/b.txt", "text": "made"}}
    steps = {"read_file": "notes/a.txt"}, {"list_folder_contents": "notes"}, write, DONE
    played = space.play(*steps, tasklet="agent", ask=lambda request: "made" in request.command)
    assert played.outputs[:2] == ["hello", "a.txt (8 bytes)"]
    assert space.read("notes/new/b.txt") == "made"


def test_an_alias_of_append_to_file_writes_to_the_target_that_it_defines(space):
    def appender(name, target):
        define = {"filesystem.append_to_file.target": target}
        return action(name, payload='{"a": 1}', alias="filesystem.append_to_file", define=define)

    space.tasklet(appender("report", "found.jsonl"), appender("note", "notes.txt"))
    steps = (
        {"report": '{\n "a": 1\n}'},
        {"note": "plain"},
        {"report": "oops"},
        {"report": '[{"b": 2}]'},
    )
    assert space.play(*steps, DONE).errors[:4] == [None, None, "refused", None]
    assert space.read("found.jsonl") == '{"a": 1}\n{"b": 2}\n'
    assert space.read("notes.txt") == "plain\n"
    space.play({"note": "x"}, DONE, variables={"filesystem.append_to_file.target": "../mine.txt"})
    assert space.read("../mine.txt") == "x\n"
