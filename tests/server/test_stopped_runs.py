"""What a stopped run needs, over the runs API and on the page, with the same rights."""

import pytest

from tests.server.test_page import hidden
from tests.support import DONE, NOTE, action, listed, notes, until, write
from tests.support.served import Served, add_token

SEND = action("send", "sh -c 'echo sent >> notes'", confirm=True)


@pytest.fixture
def tokens(space):
    return add_token(space, "ci"), add_token(space, "ann", "--approver")


def go_on(api, run_id, **body):
    return api.post(f"/runs/{run_id}/continue", json=body)


def test_only_an_approver_raises_a_limit_and_it_is_not_inherited(space, tokens):
    replies = [{"note": "a"}, {"note": "b"}, DONE, {"note": "c"}, {"note": "d"}, DONE]
    long = write(space, "long", NOTE, replies=replies)
    with Served(space, long, "--max-iterations", 1) as served:
        ci, ann = map(served.api, tokens)
        run_id = ci.start("long")
        ci.reaches(run_id, "limit")
        assert go_on(ci, run_id, max_iterations=9).status_code == 403
        assert go_on(ann, run_id, max_iterations=-1).status_code == 400
        own, browser = map(served.browse, tokens)
        path = f"/page/{run_id}/continue"
        form = hidden(own.get(f"/page/{run_id}")) | {"max_iterations": "9"}
        assert own.post(path, data=form).status_code == 403
        assert "raises no limit" in go_on(ann, run_id, max_iterations=1).text
        for number, cause in {"": "write a higher limit", "1": "give more than 1"}.items():
            assert (
                cause
                in browser.post(
                    path, data=hidden(browser.get(f"/page/{run_id}")) | {"max_iterations": number}
                ).text
            )
        form = hidden(browser.get(f"/page/{run_id}")) | {"max_iterations": "9", "max_cost": ""}
        assert browser.post(path, data=form).status_code == 200
        ci.reaches(run_id, "complete")
        assert go_on(ci, run_id).status_code == 409
        assert go_on(ci, run_id, prompt="More.", steps=1).status_code == 409
        stale = hidden(own.get(f"/page/{run_id}")) | {"steps": "1", "prompt": "My long message."}
        refused = own.post(path, data=stale)
        assert refused.status_code == 409 and "My long message.</textarea>" in refused.text
        assert "follow-up message is empty" in go_on(ci, run_id, prompt=" ").text

        assert go_on(ci, run_id, prompt="More.").status_code == 202
        ci.reaches(run_id, "limit")
        told = str(ci.events(run_id))
        assert "ann had the run go on, with --max-iterations 9" in told and "ci sent a" in told
        again = [ci.post(f"/runs/{run_id}/again", headers={"idempotency-key": "k"}) for _ in "12"]
        [new_id] = {response.json()["run_id"] for response in again}
        ci.reaches(new_id, "limit")
        assert {"/runs/{id}/continue", "/runs/{id}/again"} < {
            *ci.get("/openapi.json").json()["paths"]
        }
    assert notes(space) == ["a", "b", "c", "a"]


def test_a_caller_gains_no_approval_and_no_free_task(space, tasklets, tokens):
    twice = write(space, "twice", SEND, replies=[{"send": None}, {"send": None}, DONE])
    with Served(space, twice, *tasklets) as served:
        ci, ann = map(served.api, tokens)
        run_id = ci.start("twice")
        call = ci.reaches(run_id, "paused")["approvals"][0]["key"]
        assert go_on(ci, run_id, prompt="Skip that.").status_code == 409
        assert ann.resume(run_id, approve=True, call=call, first_words=["rm"]).status_code == 400
        assert ann.resume(run_id, approve=True, call=call, always=True).status_code == 202
        ci.reaches(run_id, "complete")
        assert go_on(ci, run_id, prompt="Once more.").status_code == 403

        new_id = ci.post(f"/runs/{run_id}/again").json()["run_id"]
        ci.reaches(new_id, "paused")
        assert ann.post(f"/runs/{new_id}/cancel").json()["reason"] == "stopped on request by ann"
        assert go_on(ci, new_id).status_code == 403
        assert go_on(ann, new_id).status_code == 202
        assert ci.reaches(new_id, "paused")["approvals"]

        greeted = ann.start("greet", inputs={"who": "$HOME", "times": 2})
        result = ann.reaches(greeted, "complete")["result"]
        assert go_on(ann, greeted, prompt="Do something else.").status_code == 403
        assert ci.post(f"/runs/{greeted}/again").status_code == 404
        repeated = ann.post(f"/runs/{greeted}/again").json()["run_id"]
        assert ann.reaches(repeated, "complete")["result"] == result == "$HOME x2"

        waiting = ci.start("wait")
        until(lambda: ci.get(f"/runs/{waiting}").json()["steps"])
        assert ann.post(f"/runs/{waiting}/cancel").json()["status"] == "cancelled"
        assert "ann cancelled the run" in str(ci.events(waiting))
    assert notes(space) == ["sent", "sent"]


def test_ui_refuses_without_the_key_and_gives_no_yes_to_a_new_task(space, monkeypatch):
    monkeypatch.delenv("GROQ_API_KEY", raising=False)
    mail = write(space, "mail", SEND, replies=[{"send": None}, DONE, {"send": None}, DONE])
    space.cli("run", mail, "--run-id", "yes", "--yes")
    space.cli("run", mail, "--run-id", "keyless")
    assert "GROQ_API_KEY" in space.cli("resume", "keyless", "--approve", "-G", "groq://m").err
    space.cli("resume", "keyless", "-G", "groq://m")  # It pauses again, with that model.
    with Served(space, command="ui") as ui:
        browser = ui.browse(ui.own_token)

        def post(run_id, verb, **fields):
            form = hidden(browser.get(f"/page/{run_id}")) | fields
            return browser.post(f"/page/{run_id}/{verb}", data=form)

        assert "GROQ_API_KEY" in post("keyless", "answer", approve="yes").text
        assert post("yes", "again").status_code == 200
        assert post("yes", "continue", prompt="Again.").status_code == 200
        until(lambda: [*listed(space).values()] == ["paused"] * 3)
    assert notes(space) == ["sent"]


def test_a_long_diff_is_folded_and_a_long_command_is_not(space):
    text = "".join(f"line {number}\n" for number in range(300))
    edit = action("edit", alias="filesystem.write_file", confirm=True)
    say = action("say", "echo", "x", confirm=True)
    edits = write(space, "edits", edit, replies=[{"edit": {"path": "a.txt", "text": text}}])
    says = write(space, "says", say, replies=[{"say": "@@\n" + text.replace("line", "+")}])
    space.cli("run", edits, "--run-id", "edits")
    space.write("a.txt", "old\n")
    space.cli("run", edits, "--run-id", "overwrites")
    space.cli("run", says, "--run-id", "says")
    with Served(space, command="ui") as ui:
        new, diff, command = ui.browse(ui.own_token).get("/").text.split("<article")[1:]
    assert diff.index("+line 1<") < diff.index("more lines") < diff.index("+line 299<")
    assert new.index("line 1<") < new.index("more lines") < new.index("line 299<")
    assert "+ 299" in command and "more lines" not in command


def test_ui_goes_on_after_a_crash_with_the_runs_that_it_had_taken(space):
    kill = action("kill", "sh -c 'echo $$$$ > pid; exec sleep 20'")
    killed = write(space, "killed", kill, replies=[{"kill": None}, DONE])
    with space.spawn("run", killed, "--run-id", "r") as process:
        until(lambda: (space.folder / "pid").exists(), 60)
        process.kill()
    hang = action("hang", "sh -c 'echo hung >> notes; sleep 20'", confirm=True)
    slow = write(space, "slow", hang, replies=[{"hang": None}, DONE])
    space.cli("run", slow, "--run-id", "slow")
    first = Served(space, command="ui")
    browser = first.browse(first.own_token)
    browser.post("/page/slow/answer", data=hidden(browser.get("/page/slow")) | {"approve": "yes"})
    until(lambda: notes(space))
    first.kill()
    with Served(space, command="ui") as ui:
        until(lambda: listed(space)["slow"] == "complete")
        assert listed(space)["r"] == "interrupted"  # The terminal had this one.
        browser = ui.browse(ui.own_token)
        sent = browser.post("/page/r/continue", data=hidden(browser.get("/page/r")))
        assert sent.status_code == 200, sent.text[-400:]
        until(lambda: listed(space)["r"] == "complete")
        for run_id in ("r", "slow"):
            assert browser.get(f"/page/{run_id}").text.count("was stopped or killed") == 1
    assert notes(space) == ["hung"]
