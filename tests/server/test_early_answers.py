"""Answers that come while their run is busy with another of its parallel calls."""

import json
from pathlib import Path

import pytest

from graph_nerve.store.early_answers import read_answers
from graph_nerve.store.runs import open_store
from tests.support import BOTH, DONE, action, notes, until, write
from tests.support.served import Served, add_token

SLOW = "sh -c 'echo $0 >> notes; until test -e go; do sleep 0.1; done'"


@pytest.fixture
def three(space):
    note = action("note", SLOW, "x", confirm=True, parallel=True)
    calls = [{"note": word} for word in ("first", "second", "third")]
    return write(space, "three", note, replies=[calls, DONE])


def start_first_call(space, api):
    run_id = api.start("three")
    api.reaches(run_id, "paused")
    assert api.resume(run_id, approve=True, call="1.1").status_code == 202
    until(lambda: notes(space) == ["first"])
    return run_id


@BOTH
@pytest.mark.parametrize("crashes", [False, True])
def test_an_early_answer_is_stored_and_the_first_one_holds(space, three, crashes):
    ann, bob = (add_token(space, name, "--approver") for name in ("ann", "bob"))
    served = Served(space, three, "--name", "shop")
    api = served.api(ann)
    run_id = start_first_call(space, api)
    assert api.resume(run_id, approve=True, call="1.2", command="rm -r x").status_code == 409
    assert api.resume(run_id, approve=True, call="1.2", first_words=["rm"]).status_code == 400
    assert api.resume(run_id, prompt="Yes.", call="1.2").status_code == 409
    assert api.resume(run_id, approve=True, call="1.2", first_words=["sh"]).status_code == 202
    assert served.browse(ann).get("/").text.count("<article") == 1
    assert api.resume(run_id, approve=False, call="1.3", prompt="enough").status_code == 202
    late = served.api(bob).resume(run_id, approve=True, call="1.3")
    assert late.status_code == 409 and "ann has denied that call" in late.text
    fate = served.browse(bob).get(f"/page/{run_id}/answer?call=1.3")
    assert fate.json() == {"fate": "Denied by ann"}
    if crashes:
        served.kill()
        served = Served(space, three, "--name", "shop")
    with served:
        space.write("go", "")
        api = served.api(ann)
        api.reaches(run_id, "complete")
        events = api.events(run_id).values()
    answers = [event for event in events if event["type"] == "approval_answered"]
    assert {(one["key"], one["approved"], one["by"], one["reason"]) for one in answers} == {
        ("1.1", True, "ann", ""),
        ("1.2", True, "ann", ""),
        ("1.3", False, "ann", "enough"),
    }
    assert notes(space) == ["first", "second"]


def test_an_early_approval_does_not_outlast_a_cancel(space, three):
    token = add_token(space, "ann", "--approver")
    with Served(space, three) as served:
        api = served.api(token)
        run_id = start_first_call(space, api)
        assert api.resume(run_id, approve=True, call="1.2").status_code == 202
        assert api.post(f"/runs/{run_id}/cancel").json()["status"] == "cancelled"
        until(lambda: "ann to call 1.2 was not used" in str(api.events(run_id)))
        space.write("go", "")
        until(lambda: api.post(f"/runs/{run_id}/continue").status_code == 202)
        assert [call["key"] for call in api.reaches(run_id, "paused")["approvals"]] == [
            "1.2",
            "1.3",
        ]
    assert notes(space) == ["first"]


def test_a_denial_is_never_accepted_for_a_call_that_a_wider_approval_will_run(space, three):
    token = add_token(space, "ann", "--approver")
    with Served(space, three, "--concurrency", 1) as served:
        api = served.api(token)
        run_id = api.start("three")
        api.reaches(run_id, "paused")
        start_first_call(space, api)  # It has the only slot, so the next answer stays queued.
        assert api.resume(run_id, approve=True, call="1.1", first_words=["sh"]).status_code == 202
        assert api.resume(run_id, approve=False, call="1.3").json()["error"]["code"] == "running"
        space.write("go", "")
        api.reaches(run_id, "complete")
        assert "has approved" in api.resume(run_id, approve=False, call="1.3").text


def test_an_answer_of_format_1_is_read_whole(space, three):
    stored_answer = (Path(__file__).parents[1] / "fixtures/answer-1.json").read_bytes()
    run_id = space.play(tasklet=three).run.run_id
    with open_store() as store:
        row = [run_id, f"answer-1/{run_id}/1.2", stored_answer]
        store.database.execute("INSERT INTO files VALUES (?, ?, ?)", row)
        answers = read_answers(store.find(run_id))
    assert json.loads(stored_answer).items() <= answers["1.2"].model_dump().items()
