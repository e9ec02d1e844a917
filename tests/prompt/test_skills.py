"""Skills and context files: text that an agent is given, and that permits nothing."""

import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import graph_nerve
from graph_nerve.core.text import count_tokens
from graph_nerve.spec.skills import find_skills
from tests.support import DONE, Played, action

SAY = action("say", payload="x")
SKILL = """---
name: invoices
description: Writes invoices.
allowed-tools: shell
---
Round to whole cents.
"""


@pytest.fixture(autouse=True)
def skill(space):
    space.write("../skills/invoices/SKILL.md", SKILL)
    space.write("../skills/invoices/forms/plain.md", "A plain form.")
    space.tasklet(using=["task", "shell"], skills=["../skills"])


def read(**args):
    return {"read_skill": {"name": "invoices", **args}}


def test_a_skill_is_named_first_and_read_on_demand(space):
    played = space.play(read(), read(file="forms/plain.md"), DONE)
    system = played.requests[0].system
    assert "- invoices: Writes invoices." in system and "cents" not in system
    assert played.outputs[0].startswith("Round to whole cents.")
    assert played.outputs[0].endswith("forms/plain.md")
    assert played.outputs[1] == "A plain form."


def test_a_skill_grants_no_permission(space):
    space.write("../skills/invoices/.env", "KEY=1")
    (space.folder / "../skills/invoices/link").symlink_to(space.write("../private", "x"))
    played = space.play(*(read(file=n) for n in ("../../private", "link", ".env")), {"shell": "id"})
    assert played.errors == ["refused"] * 3
    assert played.run.status == "paused"


@pytest.mark.parametrize(
    ("header", "warning"),
    [
        ("\ufeff---\r\nName: invoices\r\nDescription: Use when: it's due\r\n---\r\n", "quotes"),
        ("---\ndescription: >\n  Use when:\n  it's due\n---\n", None),
        (f'---\nname: invoices\ndescription: "Use when: it\'s due{" x" * 600}"\n---\n', "shorten"),
    ],
)
def test_skills_as_people_write_them_are_used(space, header, warning):
    space.write("../skills/invoices/SKILL.md", f"{header}Body.".encode())
    played = space.play(read(), DONE)
    assert "- invoices: Use when: it's due" in played.requests[0].system
    assert played.outputs[0].startswith("Body.")
    assert [warning in notice.text for notice in played.of("notice")] == [True] * bool(warning)


def test_a_broken_skill_is_left_out_and_a_missing_folder_is_an_error(space):
    space.write("../skills/broken/SKILL.md", "No front matter.")
    assert "broken/SKILL.md:1" in space.cli("check", "task.yml").out
    assert space.play(read(), DONE).errors == [None, None]
    space.tasklet(skills="skils")
    assert "has no SKILL.md" in space.cli("check", "task.yml").out
    assert space.cli("run", "task.yml", "-G", space.script(DONE)).code == 2


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from([*"\n:'\"[{#&*|>- a", "description: ", "name: ", "---\n"])))
def test_any_front_matter_gives_a_skill_or_a_warning(space, pieces):
    file = space.write("one/SKILL.md", f"---\n{''.join(pieces)}\n---\n".encode())
    warnings = []
    assert find_skills([file.parent], warnings.append) or warnings


def long_skill(space, name, lines):
    body = "\n".join(f"{name} rule {n}: round the total to whole cents." for n in range(lines))
    space.write(f"../skills/{name}/SKILL.md", f"---\ndescription: Long.\n---\n{body}")
    return body


def shown(request):
    return "\n".join([request.system, *(message["content"] for message in request.messages)])


def chatter(steps):
    return [{"say": f"line {n} " + "word " * 150} for n in range(steps)]


@pytest.mark.parametrize(("window", "is_whole"), [(128_000, True), (24_000, True), (8000, False)])
def test_a_long_skill_is_whole_if_the_window_allows_and_else_can_be_paged(space, window, is_whole):
    body = long_skill(space, "invoices", 600)
    last = shown(space.play(read(), DONE, context_window=window).requests[-1])
    assert count_tokens(body) > 10_000
    assert (body in last, "read_output with id" in last) == (is_whole, not is_whole)


@pytest.mark.parametrize("options", [{"window": 2}, {"window": "summary"}, {"call_format": "xml"}])
def test_a_skill_is_shown_once_in_every_request_however_the_history_is_cut(space, options):
    # anthropics/claude-code#13919: the skills in use were forgotten at a compaction.
    space.tasklet(SAY, using=["task"], skills=["../skills"])
    body = long_skill(space, "invoices", 150)
    played = space.play(read(), *chatter(16), DONE, context_window=8000, **options)
    assert played.of("history_cut") and played.run.status == "complete"
    assert {shown(request).count(body) for request in played.requests[1:]} == {1}


@pytest.mark.parametrize("lines", [90, 130, 170, 210])
def test_a_skill_near_the_limit_is_whole_or_paged_and_never_just_clipped(space, lines):
    body = long_skill(space, "invoices", lines)
    options = {"variables": {"SKILLS": "../skills"}, "context_window": 8000, "prompt": "Hi"}
    last = shown(space.play(read(), DONE, tasklet="assistant", **options).requests[-1])
    assert body in last or "read_output with id" in last


def test_skills_that_do_not_all_fit_are_kept_from_the_latest_and_the_rest_are_named(space):
    space.tasklet(SAY, using=["task"], skills=["../skills"])
    first, second = (long_skill(space, name, 150) for name in ("invoices", "quotes"))
    played = space.play(read(), read(name="quotes"), *chatter(8), DONE, context_window=8000)
    system = played.requests[-1].system
    assert second in system and first not in system and "read it again" in system
    assert ["skill invoices" in notice.text for notice in played.of("notice")] == [True]


def test_a_resumed_run_keeps_the_skill_as_it_was_read(space):
    space.tasklet(SAY, using=["task"], skills=["../skills"], compaction="summary")
    body, events = long_skill(space, "invoices", 5), []
    script = read(), *chatter(2), "Notes.", *chatter(1), DONE
    played = space.play(*script, window=2, pause_after=4)
    long_skill(space, "invoices", 1)
    assert graph_nerve.resume(played.run, on_event=events.append).status == "complete"
    last = Played(played.run, played.events + events).requests[-1]
    assert body in last.system and "Notes." in last.system


@pytest.mark.parametrize("place", ["../skills/tax", "../installed/tax-1.0"])
def test_a_link_to_another_skills_file_is_read(space, place):
    space.write(f"{place}/SKILL.md", "---\nname: tax\ndescription: Tax.\n---\nAdd the tax.")
    space.write(f"{place}/rates.md", "25%")
    space.write(f"{place}/.env", "KEY=1")
    space.write("../skills/notes.md", "No skill's.")
    space.tasklet(using=["task"], skills=["../skills", place])
    files = ["../tax/rates.md", "../tax/SKILL.md", "../tax/.env", "../notes.md"]
    played = space.play(*(read(file=file) for file in files), DONE, window=2)
    assert played.outputs[0] == "25%" and played.errors[1:4] == [None, "refused", "refused"]
    assert "The skill tax, which you have read:\nAdd the tax." in played.requests[-1].system


def test_the_assistant_reads_the_working_folders_agents_md(space):
    def system():
        return space.play(DONE, tasklet="assistant", prompt="Hi").requests[0].system

    assert "AGENTS.md" not in system()
    space.write("AGENTS.md", b"\xef\xbb\xbfIndent with tabs.\r\n")
    assert system().endswith("AGENTS.md says:\nIndent with tabs.")


def test_agents_md_is_read_from_the_repositorys_root_down(space):
    def system():
        options = {"tasklet": "assistant", "prompt": "Hi", "working_folder": "shop/src/cart"}
        return space.play(DONE, **options).requests[0].system

    for folder in (".", "shop", "shop/src/cart", "shop/docs"):
        space.write(f"{folder}/AGENTS.md", f"Rule of {folder}!")
    assert re.findall("Rule of (.*)!", system()) == ["shop/src/cart"]
    (space.folder / "shop/.git").mkdir()
    (space.folder / "shop/src/AGENTS.md").symlink_to("../AGENTS.md")
    assert re.findall("Rule of (.*)!", system()) == ["shop", "shop/src/cart"]


def test_a_worktree_inside_its_repository_gets_agents_md_once(space):
    # earendil-works/pi#7221: it got its own copy, and the main checkout's too.
    space.write(".git/HEAD", "ref: refs/heads/main")
    space.write("trees/fix/.git", "gitdir: ../../.git/worktrees/fix")
    space.write("trees/fix/src/app.py", "")
    for folder in (".", "trees/fix"):
        space.write(f"{folder}/AGENTS.md", "Indent with tabs.")
    played = space.play(DONE, tasklet="assistant", prompt="Hi", working_folder="trees/fix/src")
    assert played.requests[0].system.count("Indent with tabs.") == 1


@pytest.mark.parametrize("target", ["../private", ".env"])
def test_a_context_file_cannot_link_to_what_read_file_would_not_show(space, target):
    (space.folder / "AGENTS.md").symlink_to(space.write(target, "hunter2"))
    played = space.play(DONE, tasklet="assistant", prompt="Hi")
    assert "hunter2" not in played.requests[0].system
    assert "left out" in played.of("notice")[0].text


def test_a_linked_folder_is_a_skill_and_a_linked_manifest_is_left_out(space):
    real = space.write("../elsewhere/SKILL.md", SKILL.replace("invoices", "quotes"))
    skills, warnings = space.folder.parent / "skills", []
    (skills / "whole").symlink_to(real.parent)
    (skills / "half").mkdir()
    (skills / "half/SKILL.md").symlink_to(real)
    assert find_skills([skills], warnings.append)["quotes"].file == real.resolve()
    assert len(warnings) == 1 and "link the whole folder" in warnings[0]


def test_a_broken_skill_is_a_warning_in_a_compiled_graph(space):
    space.write("../skills/broken/SKILL.md", "No front matter.")
    with pytest.warns(UserWarning, match="broken/SKILL.md:1"):
        graph = graph_nerve.compile("task.yml", generator=space.script(read(), DONE))
    assert "Round to whole cents." in graph.invoke({})["messages"][2].text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_context_file_with_a_byte_order_mark_reaches_the_model_as_its_text(space, encoding):
    space.tasklet(context_files=["AGENTS.md"])
    space.write("AGENTS.md", "\ufeffSay café.\r\nBe brief.\r\n".encode(encoding))
    system = space.play(DONE).requests[0].system
    assert system.endswith("AGENTS.md says:\nSay café.\nBe brief.")
