"""Goal, plan and memory, and how they reach the model."""

from itertools import pairwise

from tests.support import DONE

SAVE = {"save_memory": {"key": "port", "text": "5432"}}


def test_memories_are_saved_recalled_and_deleted(space):
    space.tasklet()
    other = {"save_memory": {"key": "old", "text": "x"}}
    recalls = [{"recall_memory": {"key": key}} for key in ("port", "old")]
    played = space.play(SAVE, other, {"delete_memory": {"key": "old"}}, *recalls, DONE)
    assert played.run.memory == {"port": "5432"}
    assert played.outputs[3:5] == ["5432", "Nothing is saved under 'old'. Keys: port."]


def test_each_plan_edit_reports_what_has_changed(space):
    space.tasklet()
    played = space.play(
        [{"add_plan_step": step} for step in "abc"],
        [{"set_step_completed": 1}, {"set_step_completed": 3}, {"set_step_incomplete": 1}],
        {"delete_plan_step": 2},
        {"delete_plan_step": 0},
        {"clear_plan": None},
        {"add_plan_step": "d"},
        DONE,
    )
    assert played.outputs[2:8] == [
        "Added as step 3.",
        "Step 1 is done: a\nThe first open step is 2 of 3: b",
        "Step 3 is done: c\nThe first open step is 2 of 3: b",
        "Step 1 is not done: a",
        "Deleted step 2: b\nEach later step has moved up by one. Step 2 is now: c",
        "There is no step 0. Plan:\n1. [ ] a\n2. [x] c",
    ]
    assert played.errors[7] == "refused"
    assert played.run.plan == [{"text": "d", "done": False}]


def test_by_default_each_request_extends_the_previous_one(space):
    space.tasklet()
    requests = space.play(SAVE, {"update_goal": "Other"}, DONE).requests
    for before, after in pairwise(requests):
        assert str(after).startswith(str(before))
    assert "5432" in str(requests[-1])


def test_live_prompt_renders_the_state_each_step(space):
    space.tasklet(guidance=["Be kind."])
    played = space.play(
        SAVE, {"update_goal": "Other"}, {"add_plan_step": "a"}, DONE, live_prompt=True
    )
    for part in ("- Be kind.", "Goal:\nOther", "Plan:\n1. [ ] a", "Memories:\n- port: 5432"):
        assert part in played.requests[-1].system
    assert played.run.goal == "Other"


def test_the_model_is_told_the_time_only_with_the_time_namespace(space):
    space.tasklet()
    played = space.play({"wait": 0.2}, DONE)
    assert played.run.usage.seconds >= 0.2
    assert "s into the run" in played.requests[1].messages[-1]["content"]
    space.tasklet(using=["memory", "task"])
    assert "clock" not in str(space.play(SAVE, DONE).requests[1])
