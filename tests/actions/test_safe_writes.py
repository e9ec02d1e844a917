"""A write keeps everything about a file but the change, and loses nobody's work."""

import errno
import fcntl
import os
import resource
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver

import graph_nerve
from graph_nerve.machine.outputs import distrust_new_links, open_output, resolve_output
from graph_nerve.machine.writer import lock_file
from tests.support import BOTH, DONE, action, play_stages, write

TARGET = "filesystem.append_to_file.target"
READ = {"read_file": "a"}
WRITE = {"write_file": {"path": "a", "text": "mine\n"}}
EDIT = {"edit_file": {"path": "a", "old": "one", "new": "mine"}}
APPEND = {"append_to_file": "mine"}
EACH_ACTION = pytest.mark.parametrize("call", [WRITE, EDIT, APPEND], ids=min)
SAVE = {"save": None}


@pytest.fixture(autouse=True)
def tasklet(space):
    save = action("save", "sh -c 'echo theirs >> a'")
    space.tasklet(save, action("touch", "touch -t 200001010000 a"), using=["filesystem", "task"])


def play(space, *replies, **options):
    return space.play(*replies, DONE, **{"yes": True, "variables": {TARGET: "a"}} | options)


def test_items_that_edit_one_file_side_by_side_all_keep_their_edits(space):
    space.write("a", "".join(f"old {n};\n" for n in range(24)))
    edits = [
        {"edit_file": {"path": "a", "old": f"old {n};", "new": f"new {n};"}} for n in range(24)
    ]
    space.tasklet(file="item.yml", using=["filesystem", "task"])
    stage = {"tasklet": "item.yml", "for_each": "range(24) | list", "max_parallel": 8}
    replies = [[READ, edit, DONE] for edit in edits]
    played = play_stages(space, {"edit": stage}, *replies, options={"yes": True})
    assert space.read("a") == "".join(f"new {n};\n" for n in range(24))
    assert space.cli("undo", played.run.run_id).code == 0
    assert space.read("a") == "".join(f"old {n};\n" for n in range(24))


def test_writers_take_turns_at_a_file_that_is_not_there_yet(space):
    def count(_):
        with lock_file(space.folder / "new/count", make_folders=True) as file:
            file.replace(b"%d" % (int(file.old.read() if file.old else 0) + 1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(count, range(32)))
    assert space.read("new/count") == "32"


def test_a_file_that_another_program_keeps_locked_is_refused(space, monkeypatch):
    monkeypatch.setattr("graph_nerve.machine.writer.LOCK_SECONDS", 0.02)
    with space.write("a", "one\n").open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert "keeps it locked" in play(space, EDIT).outputs[0]


def test_a_save_in_the_middle_of_a_write_wins(space):
    path = space.write("a", "one\n")
    with lock_file(path) as file, pytest.raises(OSError, match="changed it just now"):
        path.write_text("theirs\n")
        file.replace(b"mine\n")
    assert space.read("a") == "theirs\n"


@pytest.mark.parametrize(
    "steps",
    [
        [READ, SAVE, WRITE],
        [READ, SAVE, EDIT, WRITE],
        [READ, SAVE, APPEND, WRITE],
        [READ, SAVE, {"read_file": {"path": "a", "limit": 1}}, WRITE],
        [READ, SAVE, [READ, WRITE]],
        [WRITE, SAVE, WRITE],
        [{"read_file": "link"}, SAVE, WRITE],
    ],
    ids=["read", "edit", "append", "part", "one reply", "write", "link"],
)
def test_a_change_that_the_model_has_not_seen_is_not_overwritten_until_it_has(space, steps):
    space.write("a", "one\n")
    Path("link").symlink_to("a")
    played = play(space, *steps, {"read_file": {"path": "a", "offset": 1, "limit": 9}}, WRITE)
    assert played.errors[-4:] == ["refused", None, None, None]
    assert "nothing was written" in played.outputs[-4] and "theirs" in played.outputs[-3]
    assert space.read("a") == "mine\n"


def test_neither_the_models_own_changes_nor_a_new_time_count_as_a_change(space):
    """After anthropics/claude-code#10498."""
    space.write("a", "one\n")
    played = play(
        space, [READ, EDIT, APPEND], {"touch": None}, WRITE, SAVE, {"read_file": "a"}, WRITE
    )
    assert not any(played.errors)


@BOTH
def test_what_the_model_has_read_outlasts_a_resume_and_a_fork(space):
    space.write("a", "one\n")
    play(space, READ, WRITE, run_id="r", pause_after=1)
    space.write("a", "theirs\n")
    assert graph_nerve.resume("r").status == "complete"
    assert graph_nerve.fork("r", step=1, yes=True).status == "complete"
    assert space.read("a") == "theirs\n"


def test_a_sub_agents_read_is_not_its_parents(space):
    space.write("a", "one\n")
    child = write(space, "child", replies=[READ, EDIT, DONE], using=["filesystem", "task"])
    space.tasklet(action("help", tasklet=child), using=["filesystem", "task"])
    played = play(space, READ, {"help": "Go."}, WRITE)
    assert "Edited a at line 1." in played.outputs and "has changed since" in played.outputs[-2]


def test_a_compiled_graph_refuses_too(space):
    space.write("a", "one\n")
    script = space.script(READ, SAVE, WRITE, DONE)
    graph = graph_nerve.compile(
        "task.yml", generator=script, yes=True, checkpointer=InMemorySaver()
    )
    assert graph.invoke({}, {"configurable": {"thread_id": "t"}})["status"] == "complete"
    assert space.read("a") == "one\ntheirs\n"


@pytest.mark.parametrize(
    ("call", "before", "after"),
    [
        (WRITE, b"\xef\xbb\xbfone\r\n", b"\xef\xbb\xbfmine\r\n"),
        (WRITE, b"a\r\nb\r\nmine\n", b"mine\n"),
        (WRITE, b"a\nb\nmine\r\n", b"mine\r\n"),
        (WRITE, "one\r\n".encode("utf-16"), "mine\r\n".encode("utf-16")),
        (WRITE, b"\xff\xfe\0\0\r\n", b"mine\n"),
        (EDIT, b"zero\r\none", b"zero\r\nmine"),
        (EDIT, "\ufeffé one".encode("utf-16-be"), "\ufeffé mine".encode("utf-16-be")),
        (APPEND, b"one", b"one\nmine\n"),
        (APPEND, b"caf\xe9\r\none", b"caf\xe9\r\none\r\nmine\r\n"),
        (APPEND, b"\xef\xbb\xbf", b"\xef\xbb\xbfmine\n"),
        (APPEND, "one\r\n".encode("utf-16"), "one\r\nmine\r\n".encode("utf-16")),
    ],
)
def test_a_file_keeps_its_form_and_an_undo_gives_back_its_bytes(space, call, before, after):
    path = space.write("a", before)
    run = play(space, call).run
    assert path.read_bytes() == after
    assert space.cli("undo", run.run_id).code == 0
    assert path.read_bytes() == before


def test_a_file_in_another_encoding_is_not_garbled(space):
    path = space.write("a", b"caf\xe9 one\n")
    calls = [
        {"edit_file": {"path": "a", "old": "one", "new": "thé"}},
        {"append_to_file": "thé"},
        {"write_file": {"path": "a", "text": "caf\ufffd two\n"}},
    ]
    assert play(space, calls).errors[:3] == ["refused"] * 3
    assert path.read_bytes() == b"caf\xe9 one\n"
    written = play(space, {"write_file": {"path": "a", "text": "café\n"}}).outputs[0]
    assert "is now UTF-8" in written


def test_a_file_is_written_in_the_encoding_that_it_declares(space):
    header = '<?xml version="1.0" encoding="ISO-8859-1"?>\n'
    calls = [
        {"write_file": {"path": "a", "text": f"{header}<a>café</a>\n"}},
        {"write_file": {"path": "a", "text": f"{header}<a>thé</a>\n"}},
        {"edit_file": {"path": "a", "old": "thé", "new": "crème"}},
        {"append_to_file": "<!-- é -->"},
        {"edit_file": {"path": "a", "old": "crème", "new": "茶"}},
    ]
    played = play(space, *calls)
    assert played.errors[:5] == [None] * 4 + ["refused"] and "no '茶'" in played.outputs[4]
    assert Path("a").read_bytes() == f"{header}<a>crème</a>\n<!-- é -->\n".encode("latin-1")
    assert space.cli("undo", played.run.run_id).code == 0 and not Path("a").exists()


def acl(user):
    entries = (1, 6, -1), (2, 4, user), (4, 4, -1), (0x10, 4, -1), (0x20, 0, -1)
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def metadata(path):
    status = path.stat()
    attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return status.st_mode, status.st_uid, status.st_gid, attributes


@EACH_ACTION
@pytest.mark.parametrize("has_acl", [True, False])
def test_a_links_target_is_written_and_keeps_its_mode_owner_and_attributes(space, call, has_acl):
    path = space.write("real/a", "one\n")
    Path("a").symlink_to("real/a")
    if os.getuid() == 0:
        os.chown(path, 1234, 5678)
    path.chmod(0o2750)
    try:
        os.setxattr(path, "user.origin", b"scanner")
        os.setxattr(path.parent, "system.posix_acl_default", acl(7))
        if has_acl:
            os.setxattr(path, "system.posix_acl_access", acl(8))
    except (AttributeError, OSError):
        pytest.skip("no extended attributes here")
    before = metadata(path)
    play(space, call)
    assert Path("a").is_symlink() and path.read_text().endswith("mine\n")
    assert metadata(path) == before


@EACH_ACTION
def test_a_hard_link_is_broken_so_that_its_other_name_keeps_the_old_text(space, call):
    Path("twin").hardlink_to(space.write("a", "one\n"))
    played = play(space, call)
    assert space.read("twin") == "one\n" and "hard links" in played.outputs[0]
    assert space.read("a") == ("one\nmine\n" if call is APPEND else "mine\n")
    Path("backup").hardlink_to("a")
    assert space.cli("undo", played.run.run_id).code == 0
    assert space.read("a") == "one\n" and space.read("backup").endswith("mine\n")


@EACH_ACTION
def test_a_hard_link_that_cannot_be_broken_is_not_written_through(space, monkeypatch, call):
    """A mounted file can't be renamed over: https://github.com/stacklok/toolhive/issues/3979"""

    def refuse(*arguments, **keywords):
        raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))

    Path("twin").hardlink_to(space.write("a", "one\n"))
    monkeypatch.setattr(os, "replace", refuse)
    played = play(space, call)
    assert played.errors[0] == "refused" and "other hard links" in played.outputs[0]
    assert space.read("a") == space.read("twin") == "one\n"


@pytest.mark.parametrize(("step", "code"), [("fchown", errno.EPERM), ("replace", errno.EBUSY)])
def test_anothers_file_or_a_mounted_one_is_written_in_place(space, monkeypatch, step, code):
    def refuse(*arguments, **keywords):
        raise OSError(code, os.strerror(code))

    inode = space.write("a", "one, and more\n").stat().st_ino
    monkeypatch.setattr(os, step, refuse)
    play(space, WRITE)
    assert (space.read("a"), Path("a").stat().st_ino) == ("mine\n", inode)
    assert not list(space.folder.glob(".graph-nerve*"))


@contextmanager
def files_up_to(size):
    """As on a full disk, a write gets part of the way and then fails."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("is_linked", [False, True])
@pytest.mark.parametrize("call", [EDIT, APPEND], ids=["edit", "append"])
def test_a_full_disk_leaves_the_old_text_and_no_change_on_record(space, call, is_linked):
    path = space.write("a", before := b"one\n" + b"some more\n" * 300_000)
    if is_linked:
        Path("twin").hardlink_to(path)
    with files_up_to(len(before) + (call is APPEND)):
        played = play(space, call)
    assert played.errors[0] == "refused" and "too large" in played.outputs[0]
    assert path.read_bytes() == before and not list(space.folder.glob(".graph-nerve*"))
    assert space.cli("diff", played.run.run_id).out == ""


def test_a_file_too_large_to_hold_is_appended_to_and_replaced_but_not_restored(space, monkeypatch):
    monkeypatch.setattr("graph_nerve.actions.files.content.MAX_FILE_BYTES", 20_000)
    path = space.write("a", before := b"one\r\n" * 5000 + b"end")
    appended = play(space, APPEND).run
    assert path.read_bytes() == before + b"\r\nmine\r\n"
    assert "larger than 50 MB" in space.cli("undo", appended.run_id).out
    write = {"write_file": {"path": "a", "text": "mine\n" * 5000}}  # Far less would be refused.
    assert "larger than 50 MB" in space.cli("undo", play(space, write).run.run_id).out
    assert path.read_bytes() == b"mine\r\n" * 5000


def test_append_to_file_is_offered_only_where_it_can_have_a_target(space):
    def is_offered(tasklet="task.yml", **options):
        request = space.play(DONE, tasklet=tasklet, **options).requests[0]
        return "append_to_file" in str(request.tools)

    assert not is_offered("assistant", prompt="Hi.") and is_offered(variables={TARGET: "a"})
    space.tasklet(action("choose", payload="a", store_to=TARGET), using=["filesystem", "task"])
    assert is_offered()
    assert "append_to_file" in space.cli("--generate-doc").out


@pytest.mark.parametrize("flag", ["--save-to", "--record-to"])
@pytest.mark.parametrize(
    "swap", ["ln -sf ../../theirs/log out/log", "rm -r out; ln -s ../theirs out"]
)
def test_an_output_that_a_command_swaps_for_a_link_is_not_followed(space, flag, swap):
    theirs = space.write("../theirs/log", "theirs")
    Path("out").mkdir()
    space.tasklet(action("swap", ["sh", "-c", swap]))
    printed = space.cli("task.yml", "-G", space.script({"swap": None}, DONE), flag, "out/log")
    assert printed.code == 3 and "can't write" in printed.err
    assert theirs.read_text() == "theirs"


def test_a_link_is_followed_only_if_no_sandboxed_command_could_have_made_it(space):
    theirs, mine = space.write("../theirs", "theirs"), space.write("../mine", "")
    run = play(space).run.run_id
    Path("page.html").symlink_to(mine)
    space.cli("report", run, "-o", "page.html")  # Also lets the clock move on.
    distrust_new_links([space.folder])
    Path(f"{run}.html").symlink_to(theirs)
    Path("../alias").symlink_to(space.folder / f"{run}.html")
    for words in (["report", run], ["resume", run, "--record-to", "../alias"]):
        printed = space.cli(*words)
        assert printed.code == 2 and "a sandboxed command could have made" in printed.err
    assert space.cli("report", run, "-o", "page.html").code == 0
    assert Path("page.html").is_symlink() and run in mine.read_text()
    assert theirs.read_text() == "theirs"


def test_events_can_be_recorded_to_a_pipe_or_a_device(space):
    ours, theirs = os.pipe()
    flags = "--record-to", f"/dev/fd/{theirs}", "--save-to", os.devnull
    assert space.cli("task.yml", "-G", space.script(DONE), *flags).code == 0
    os.close(theirs)
    with os.fdopen(ours) as pipe:
        assert "run_finished" in pipe.readlines()[-1]
    assert Path(os.devnull).is_char_device()


def test_the_model_may_edit_the_file_that_the_events_go_to(space):
    flags = "-G", space.script(APPEND, DONE), "-D", f"{TARGET}=a", "--record-to", "a"
    assert space.cli("task.yml", *flags).code == 0
    assert "mine" in space.read("a").split("\n")


def test_a_streamed_output_is_the_old_file_or_the_whole_new_one(space):
    path = space.write("out.bin", b"old")
    with pytest.raises(KeyboardInterrupt), open_output(resolve_output("out.bin")) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old"
    with open_output(resolve_output("out.bin")) as file:
        file.writelines([b"\0" * 5_000_000, b"end"])
    assert path.read_bytes() == b"\0" * 5_000_000 + b"end"


@pytest.mark.parametrize(
    ("lines", "command", "is_written"),
    [(30_000, "cat a", False), (100, "head -n 3 a", False), (100, "cat a", True)],
)
def test_most_of_a_file_is_dropped_only_if_it_was_shown_whole(space, lines, command, is_written):
    space.tasklet(action("show", command), using=["filesystem", "task"])
    space.write("a", "".join(f"line {number}\n" for number in range(lines)))
    play(space, {"show": None}, WRITE)
    assert (space.read("a") == "mine\n") == is_written
