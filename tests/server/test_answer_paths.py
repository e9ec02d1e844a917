"""A run takes the same answers, whether they come by the command, by Python or by the runs API."""

import pytest

import graph_nerve
from graph_nerve.runs.execution.reopening import Reply, Stale
from graph_nerve.runs.options import Options
from graph_nerve.runs.start import carry_on
from tests.support import notes, until
from tests.support.served import Served, add_token


def test_each_path_sees_what_the_other_has_answered(space, tasklets):
    """https://github.com/langchain-ai/langgraphjs/pull/2780"""
    token = add_token(space, "ann", "--approver")
    with Served(space, *tasklets) as served:
        api = served.api(token)
        run_id = api.start("mail")
        call = api.reaches(run_id, "paused")["approvals"][0]["key"]
        asking = graph_nerve.resume(run_id, approve=True)
        assert asking.question

        waiting = api.reaches(run_id, "paused")
        assert waiting["question"] and not waiting["approvals"]
        assert api.resume(run_id, approve=True, call=call).status_code == 409
        assert api.resume(run_id, prompt="Bo").status_code == 202
        assert api.reaches(run_id, "complete")["result"] == "Bo"
    # MCP and chat callers say which pause they saw. A late answer must not become a message.
    with pytest.raises(Stale, match="has its answer already"):
        carry_on(asking, Reply(text="Al", pause=asking), Options())
    assert "waits for no approval" in space.cli("resume", run_id, "--approve").err
    assert notes(space) == ["sent"]


def test_a_no_and_an_empty_answer_are_answers_on_both_paths(space, tasklets):
    """https://github.com/ag-ui-protocol/ag-ui/pull/2059"""
    token = add_token(space, "ann", "--approver")
    with Served(space, *tasklets) as served:
        api = served.api(token)
        local, remote = api.start("mail"), api.start("mail")
        api.reaches(local, "paused")
        graph_nerve.resume(local, approve=False)
        graph_nerve.resume(local, prompt="")

        call = api.reaches(remote, "paused")["approvals"][0]["key"]
        assert api.resume(remote, approve=False, call=call).status_code == 202
        until(lambda: api.reaches(remote, "paused")["question"])
        assert api.resume(remote, prompt="").status_code == 202

        for run_id in (local, remote):
            events = {event["type"]: event for event in api.events(run_id).values()}
            assert events["approval_answered"]["approved"] is False
            assert events["question_answered"]["text"] == ""
            assert "user_message" not in events
    assert notes(space) == []
