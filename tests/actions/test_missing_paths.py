"""A failure names its cause where the model can't see it: another folder, or a lookalike."""

import pytest

from tests.support import DONE, action


def test_a_command_that_fails_in_another_folder_names_it(space):
    space.write("notes.txt", "x")
    space.tasklet(action("show", "cat", "a.txt"), file="agent/task.yml")
    played = space.play({"show": "notes.txt"}, DONE, tasklet="agent/task.yml")
    assert f"[it ran in {space.folder / 'agent'}, not in {space.folder}]" in played.outputs[0]


@pytest.mark.parametrize(
    ("actual", "typed", "named"),
    [
        ("9.41\u202fAM.txt", "9.41 AM.txt", "has U+202F (narrow no-break space)"),
        ("Al\u2019s/a.txt", "Al's/a.txt", "has U+2019"),
        ("a\u200b.txt", "a.txt", "has U+200B"),
        ("a b.txt", "a\u00a0b.txt", "has no U+00A0"),
    ],
)
def test_a_name_that_only_looks_the_same_has_its_character_named(space, actual, typed, named):
    space.write(actual, "text")
    space.tasklet(using=["filesystem", "task"])
    edit = {"edit_file": {"path": typed, "old": "text", "new": "b"}}
    played = space.play({"read_file": typed}, edit, DONE, ask=lambda _: True)
    assert named in played.outputs[0] and named in played.outputs[1]


@pytest.mark.parametrize("character", ["\u00a0", "\u200b", "\u2009"])
def test_an_edit_across_a_special_space_has_it_named(space, character):
    space.write("a.txt", f"Prices\nTotal: 5{character}EUR\n")
    space.tasklet(using=["filesystem", "task"])
    edit = {"edit_file": {"path": "a.txt", "old": "5 EUR", "new": "6 EUR"}}
    played = space.play({"read_file": "a.txt"}, edit, DONE, ask=lambda _: True)
    assert f"line 2 looks the same, but has U+{ord(character):04X}" in played.outputs[1]
