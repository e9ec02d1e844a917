"""Choosing namespaces with `using`, and the reasoning namespace."""

import pytest

from tests.support import DONE, action


def test_thoughts_are_kept_until_cleared(space):
    space.tasklet(using=["reasoning", "task"])
    played = space.play(
        "<think>a hunch</think>",
        {"clear_thoughts": None},
        DONE,
        live_prompt=True,
        call_format="xml",
    )
    assert ["a hunch" in request.system for request in played.requests] == [False, True, False]


@pytest.mark.parametrize(("using", "count"), [(["*"], 14), (["task"], 4), ([], 1)])
def test_using_chooses_the_namespaces(space, using, count):
    space.tasklet(action("end", complete_task=True), using=using)
    assert len(space.play({"end": None}).requests[0].tools) == count
