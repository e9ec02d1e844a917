"""A chat's next message, when its run waits for an answer or an approval."""

from pathlib import Path

import openai
import pytest

import graph_nerve
from graph_nerve.store.runs import open_store
from tests.support import DONE, MARK, action, until, write
from tests.support.served import Served, add_token

CHARGE = {"mark": None}
SURE = {"ask_user": "Sure?"}
MAIL = action("mail", "touch mailed", confirm=True)


def shop(space, *replies, **keys):
    keys = keys or {"prompt": None}
    return write(space, "shop", MARK, MAIL, replies=list(replies), using=["user", "task"], **keys)


def told(text):
    return {"role": "assistant", "content": text}


def say(served, *messages, **keys):
    reply = served.chat("shop", *messages, **keys)
    if keys.get("stream"):
        return "".join(chunk.choices[0].delta.content or "" for chunk in reply)
    return reply.choices[0].message.content


def runs(space):
    return space.cli("runs", "--json").json


def answers(served, run_id):
    return [
        event["text"] for event in served.events(run_id).values() if "answered" in event["type"]
    ]


def test_each_question_is_answered_once_in_its_run_across_a_restart(space):
    tasklet = shop(space, CHARGE, SURE, SURE, DONE, inputs={"order": {}})
    ann, bob = add_token(space, "ann"), add_token(space, "bob")
    first = ["7", told("Sure?"), "yes"]
    second = [*first, told("Sure?"), "quite"]
    with Served(space, tasklet, "--name", "shop") as served:
        served.openai.api_key = ann
        assert [say(served, "7"), say(served, "7", stream=True)] == ["Sure?", "Sure?"]
    with Served(space, tasklet, "--name", "shop") as served:
        served.openai.api_key = ann
        clock = {"role": "system", "content": "It is noon."}
        assert say(served, clock, *first, stream=True) == "Sure?"
        assert say(served, *first) == "Sure?"  # A retry doesn't answer the second question.
        with pytest.raises(openai.ConflictError, match="another answer"):
            say(served, "7", told("Sure?"), "no")
        assert [say(served, *second), say(served, *second)] == ["done", "done"]
        [run] = runs(space)
        assert answers(served.api(ann), run["run_id"]) == ["yes", "quite"]
        assert space.read("marks") == "x\n"

        assert say(served, *second, told("done"), "8") == "Sure?"
        served.openai.api_key = bob
        assert say(served, *second, told("done"), "8", told("Sure?"), "9") == "Sure?"
        assert space.read("marks") == "x\n" * 3


def test_people_who_begin_with_the_same_words_answer_their_own_runs(space):
    with Served(space, shop(space, SURE, DONE)) as served:
        started = {name: served.chat("shop", "Pay.", user=name).run_id for name in ("ann", "bob")}
        for name, run_id in started.items():
            assert served.chat("shop", "Pay.", told("Sure?"), "yes", user=name).run_id == run_id
        again = served.chat("shop", "Pay.", user="ann").run_id
        assert served.chat("shop", "Pay.", told("Sure?"), "yes", user="ann").run_id == again
    assert [run["status"] for run in runs(space)] == ["complete"] * 3


def test_a_reply_to_an_approval_repeats_the_refusal_and_later_brings_what_came_of_it(space):
    """A retry after an approval was used: https://github.com/microsoft/agent-framework/issues/7458"""
    with Served(space, shop(space, CHARGE, {"mail": None}, SURE, DONE)) as served:
        said = ["Pay.", told(""), "yes"]
        for messages in (["Pay."], ["Pay."], ["Pay.", "yes"], said, [*said, "YES"]):
            for stream in (False, True):
                with pytest.raises(openai.APIError, match=r"waiting for approval .*/page/"):
                    say(served, *messages, stream=stream)
        [run] = runs(space)
        assert graph_nerve.resume(run["run_id"], approve=True).question == "Sure?"
        # The user has not seen the question, so this "yes" is not its answer.
        assert say(served, *said).startswith("Sure?\n\n(")
        assert graph_nerve.resume(run["run_id"], prompt="yes").status == "complete"
        said += [told("Sure?"), "Well?"]
        for _ in range(2):
            result, note = say(served, *said).split("\n\n")
            assert (result, "was not read" in note) == ("done", True)
        assert (len(runs(space)), space.read("marks")) == (1, "x\n")
        with pytest.raises(openai.APIError, match="waiting for approval"):
            say(served, *said, told("done"), "Pay the next.")
        assert len(runs(space)) == 2


def test_a_clients_retry_after_its_timeout_starts_no_second_run(space):
    slow = action("slow", "sleep 60")
    tasklet = write(space, "shop", MARK, slow, replies=[CHARGE, {"slow": None}], prompt=None)
    with Served(space, tasklet) as served:
        with served.chat("shop", "Pay.", stream=True) as stream:
            next(chunk for chunk in stream if "slow" in chunk.to_json())
        until(lambda: runs(space)[0]["status"] == "interrupted")
        retry = served.post("shop", "Pay.", headers={"x-stainless-retry-count": "1"})
    assert (retry.status_code, "is interrupted" in retry.text) == (422, True)
    assert (len(runs(space)), space.read("marks")) == (1, "x\n")


def test_a_conversation_keeps_the_digests_that_stored_runs_have(space):
    """If they changed, the answer to a question asked before an upgrade would start a new run."""
    with Served(space, shop(space, SURE, DONE), "--name", "shop") as served:
        run_id = served.chat("shop", "Pay.").run_id
        assert served.chat("shop", "Pay.", told("Sure?"), "yes").run_id == run_id
    with open_store() as store:
        names = sorted(name for (name,) in store.database.execute("SELECT name FROM files"))
    fixture = Path(__file__).parents[1] / "fixtures" / "chat-notes-1.txt"
    assert [run_id[:12], *names] == fixture.read_text().splitlines()
